#include "gvi/train/deterministic.hpp"

#include <iomanip>

#include "base/messages.hpp"
#include "gvi/random.hpp"
#include "inference/linear/findings.hpp"
#include "inference/linear/jackknife.hpp"
#include "inference/linear/penalty.hpp"
#include "inference/linear/starts.hpp"
#include "inference/predict/rows.hpp"
#include "inference/problem/locate.hpp"

namespace gvi {
namespace detail {
namespace {

/// A step that would take less than this off the objective is the last. It is about 0.0003 sds.
constexpr double settled_step = 1e-7;

/// The descent from one start.
struct Path {
  enum Stage : std::uint8_t { under_kl, under_own, settled, stuck, merged };

  Stage stage() const { return static_cast<Stage>(marks[0].item<int>()); }
  void set_stage(Stage next) const { marks[0] = static_cast<int>(next); }
  double prior_scale() const { return marks[1].item<double>(); }
  Epoch terms() const { return {marks[2].item<double>(), marks[3].item<double>()}; }

  Estimate estimate;
  Tensor noise;
  Tensor marks;           // the stage, a learned prior's scale, the loss and the divergence
  OutputMoments at = {};  // of the estimate, once they are known
};

/// A robust loss may write off a row whose inputs are wild, so that must not set the coordinates.
Tensor whitening_weights(const LinearModel& model) {
  if (!model.objective->loss()->can_collapse()) return model.weights;
  const Tensor some = model.x.slice(0, 0, std::nullopt, 1 + model.x.size(0) / 1000);
  const Tensor median = std::get<0>(some.median(0));
  const Tensor spread = std::get<0>((some - median).abs().median(0));
  const Tensor fence = 50 * spread.masked_fill(spread == 0, 1);
  std::vector<Tensor> reach;
  for (const Tensor& rows : model.x.split(rows_at_once(model.x.size(1))))
    reach.push_back((rows - median).abs_().div_(fence).amax(1));
  return model.weights / torch::cat(reach).clamp_min(1).square();
}

/// The largest gap between two means, in sds.
double gap_between(const Estimate& a, const Estimate& b) {
  const Tensor variance = (a.factor.square() + b.factor.square()).sum(1);
  return ((a.mean - b.mean).abs() / variance.sqrt()).max().item<double>();
}

class Deterministic final : public Algorithm {
 public:
  Deterministic(Problem& problem, DeterministicOptions options)
      : problem_(problem),
        options_(std::move(options)),
        model_(problem.linear()),
        whitening_(whitening_weights(*model_)),
        design_(model_->x, whitening_),
        losses_(*model_, design_),
        penalty_(*model_, design_, losses_, options_.weak_prior) {
    check_options();
    epochs = plan.epochs = options_.epochs > 0 ? options_.epochs : 500;
    plan.cost = static_cast<double>(model_->y.size(0)) * std::pow(penalty_.mean.size(0), 2) / 16;
    // Coefficients that can fit every row, or all but two, leave nothing to learn the noise from.
    if (penalty_.learns_scale && (model_->weights.sum() < design_.is_seen.sum() + 3).item<bool>())
      losses_.least_variance = std::pow(0.3 * penalty_.unit, 2);
    const RandomScope scope(seed = options_.seed);
    add_paths();
  }

  Epoch step(const Turn& /*turn*/) override {
    const torch::NoGradGuard no_grad;
    for (Path& path : paths_) {
      if (path.stage() < Path::settled) advance(path);
    }
    const auto [first, last] = std::tie(paths_.front(), paths_.back());
    if (paths_.size() > 1 && gap_between(first.estimate, last.estimate) < 0.1 &&
        (first.noise - last.noise).abs().sum().item<double>() < 0.01)
      first.set_stage(Path::merged);
    const double per_row =
        model_->objective->blocks()[0].weight / static_cast<double>(model_->y.size(0));
    return {per_row * last.terms().loss, per_row * last.terms().divergence};
  }

  bool has_settled(std::int64_t /*epochs*/) const override {
    return std::ranges::all_of(paths_, [](const Path& p) { return p.stage() >= Path::settled; });
  }

  NamedTensors state() const override {
    NamedTensors all;
    for (std::size_t k = 0; k < paths_.size(); ++k) {
      all.insert(all.end(), {{text("path.", k, ".mean"), paths_[k].estimate.mean},
                             {text("path.", k, ".factor"), paths_[k].estimate.factor},
                             {text("path.", k, ".noise"), paths_[k].noise},
                             {text("path.", k, ".marks"), paths_[k].marks}});
    }
    return all;
  }

  Posterior finish(FitSummary& summary) override {
    const torch::NoGradGuard no_grad;
    const Path& path = best_path(summary.messages);
    enter(path);
    if (path.stage() != Path::settled) {
      summary.messages.push_back(warning(
          "not-converged", "Newton's steps had not settled after ", summary.steps, " of them; ",
          path.stage() == Path::stuck ? "try another loss or likelihood" : "allow more epochs"));
    }
    const bool is_separated = report_findings(path, summary.messages);
    Estimate answer = path.estimate;
    if (options_.jackknife && !is_separated) calibrate(answer, summary);
    const Tensor factor = lower_root(whole_factor(answer.factor)).unsqueeze(0);
    model_->objective->blocks()[0].tensor->family()->assign(
        {.mean = whole_block(answer.mean).view({1, -1}),
         .log_scale = factor.diagonal(0, 1, 2).log(),
         .factor = factor});
    model_->review(summary);
    return problem_.fitted();
  }

 private:
  void check_options() const {
    constexpr const char* where = "gvi::deterministic";
    const Tensor& groups = options_.groups;
    if (groups.defined())
      require(groups.sizes() == whitening_.sizes(), where, "the groups' shape", groups.sizes(),
              text(whitening_.sizes()));
    const auto names = std::ssize(options_.input_names);
    require(names == 0 || names == design_.x.size(1), where, "the number of names", names,
            text("0 or ", design_.x.size(1)));
  }

  /// A robust loss has several optima, so it also starts from a fit that outliers cannot move.
  void add_paths() {
    if (penalty_.is_update) {
      const Tensor root = torch::linalg_cholesky(penalty_.precision);
      return add_path({penalty_.mean.clone(), root.inverse().t()});
    }
    add_start([&](const Tensor& y) { return least_squares(design_, y, whitening_); });
    if (!model_->objective->loss()->can_collapse() || losses_.kind.classes > 0 ||
        penalty_.learns_scale)
      return;
    const bool are_copies = !options_.sampling_weights && (model_->weights != 1).any().item<bool>();
    const Tensor all = are_copies ? rows_by_weight(model_->weights, whitening_.size(0))
                                  : torch::arange(whitening_.size(0));
    const std::int64_t most = std::max<std::int64_t>(1500, 5 * design_.size());
    const Tensor rows = all.take(normal(all.sizes()).argsort().slice(0, 0, most));
    add_start(
        [&](const Tensor& y) { return least_trimmed_squares(design_, losses_.untied(y), rows); });
  }

  /// `fit` is given each target: on the scale of the outputs. Classes start at even odds.
  void add_start(const std::function<PlainFit(const Tensor& y)>& fit) {
    const Tensor mean = whitening_.new_zeros({design_.size(), losses_.outputs});
    const Tensor variance = whitening_.new_full({losses_.outputs}, 4);
    const std::int64_t targets = losses_.kind.classes > 0 ? 0 : model_->y.size(1);
    const bool has_trials = has_compound_rows(model_->objective->loss()->likelihood());
    for (std::int64_t k = 0; k < std::min(targets, losses_.outputs); ++k) {
      const Tensor y = losses_.linked(k);
      const PlainFit plain = fit(y);
      mean.select(1, k).copy_(plain.coefficients);
      // With few rows, least squares fits them all and says nothing of the noise.
      const double least = (penalty_.learns_scale ? 0.25 : 1e-12) * penalty_.unit * penalty_.unit;
      variance[k] =
          losses_.kind.discrete
              ? 1 / model_->y.select(1, has_trials ? 1 : k).nanmean().add(0.5).item<double>()
              : std::max(plain.variance, least);
    }
    losses_.set_variance(variance.slice(0, 0, targets));
    const Tensor own = (design_.is_seen.outer(losses_.weights.sum() / variance)).flatten();
    const Tensor factor = torch::linalg_cholesky(own.diag() + penalty_.precision).inverse().t();
    const Tensor pull = penalty_.precision.mv(penalty_.mean - mean.flatten());
    add_path({mean.flatten() + factor.mv(factor.t().mv(pull)), factor});
  }

  void add_path(const Estimate& start) {
    paths_.push_back({.estimate = {start.mean, start.factor.contiguous()},
                      .noise = losses_.noise(),
                      .marks = torch::tensor({0.0, penalty_.unit, 0.0, 0.0}, torch::kFloat64)});
  }

  void enter(const Path& path) {
    losses_.set_noise(path.noise);
    if (penalty_.learns_scale) penalty_.set_scale(path.prior_scale());
  }

  /// Moves the posterior, and then the noise and the prior's scale.
  void advance(Path& path) {
    enter(path);
    const auto [wanted, has_moved] = move_posterior(path);
    double others = 0;
    double stride = 1;
    if (penalty_.learns_scale) {
      // Each of the noise and the covariance holds the other back, where coefficients are many.
      const double pinned = penalty_.pinned(path.estimate);
      const double cells =
          model_->weights.sum().item<double>() * static_cast<double>(losses_.outputs);
      stride = cells / std::max(cells - pinned, cells / 20);
      const double scale = penalty_.better_scale(path.estimate, path.prior_scale());
      others = std::pow(std::log(scale / path.prior_scale()), 2);
      path.marks[1] = scale;
    }
    others += losses_.improve_noise(path.at, stride);
    path.noise = losses_.noise();
    const double enough = penalty_.learns_scale ? 1e-4 : settled_step;
    if (model_->objective->loss()->can_collapse() && losses_.is_at_noise_floor()) {
      path.set_stage(Path::settled);
    } else if (others < enough && (wanted < enough || !has_moved)) {
      const bool is_last = penalty_.is_kl || path.stage() == Path::under_own;
      path.set_stage(!is_last ? Path::under_own : wanted < 0.01 ? Path::settled : Path::stuck);
    }
  }

  /// Gives the size of the whole step, and whether any share of it lowered the objective.
  std::pair<double, bool> move_posterior(Path& path) const {
    const bool as_kl = path.stage() == Path::under_kl;
    if (!path.at.mean.defined()) path.at = losses_.moments(path.estimate);
    const RowSlopes slopes = losses_.slopes(path.at);
    const Tensor gradient = losses_.gradient(slopes.slope);
    const Tensor hessian = losses_.hessian(slopes.curvature);
    Epoch terms{losses_.weights.dot(slopes.value).item<double>(),
                penalty_.value(path.estimate, as_kl)};
    if (!std::isfinite(terms.total() + (gradient.sum() + hessian.sum()).item<double>()))
      throw NumericalError(
          "gvi::deterministic: the objective is not finite; check the data's scale");
    const NewtonStep step = penalty_.step(path.estimate, gradient, hessian, as_kl);
    bool has_moved = false;
    for (int halvings = 0; halvings < 20 && !has_moved && step.size() > 1e-5 * settled_step;
         ++halvings) {
      const Estimate next = step.from(path.estimate, std::exp2(-halvings));
      const OutputMoments at = losses_.moments(next);
      const Epoch tried{losses_.total(at, path.at), penalty_.value(next, as_kl)};
      // A step that lands as high on the valley's other side would never settle.
      const double needed = 0.05 * std::exp2(-halvings) * std::min(step.size(), 1.0);
      has_moved = tried.total() < terms.total() - (as_kl ? needed : 0);
      if (has_moved) std::tie(path.estimate, path.at, terms) = std::tie(next, at, tried);
      if (step.size() < 100 * settled_step && halvings > 0) break;
    }
    path.marks[2] = terms.loss;
    path.marks[3] = terms.divergence;
    return {step.size(), has_moved};
  }

  /// The lowest objective may belong to a fit that follows bad rows of high leverage, and writes
  /// off good ones. So where the two ends differ, the one from trimmed squares is preferred.
  const Path& best_path(std::vector<Message>& messages) {
    const auto [plain, trimmed] = std::tie(paths_.front(), paths_.back());
    if (paths_.size() == 1 || plain.stage() == Path::merged) return trimmed;
    const auto is_sound = [&](const Path& path) {
      enter(path);
      return !losses_.is_at_noise_floor();
    };
    if (!is_sound(trimmed)) return plain;
    if (!is_sound(plain)) return trimmed;
    if (gap_between(plain.estimate, trimmed.estimate) < 1)
      return plain.terms().total() < trimmed.terms().total() ? plain : trimmed;
    messages.push_back(info("two-optima",
                            "from least squares, the robust loss leads to another fit. This one "
                            "comes from the half of the rows that agree best"));
    return trimmed;
  }

  /// Returns whether the outcome is separated.
  bool report_findings(const Path& path, std::vector<Message>& messages) const {
    if (penalty_.learns_scale) {
      messages.push_back(info("prior-learned",
                              "there are fewer than two rows for each coefficient, so the prior's "
                              "scale was learned: ",
                              std::setprecision(2), path.prior_scale(), " for an input of sd 1"));
      return false;
    }
    if (const auto message = find_collinear(design_, options_)) messages.push_back(*message);
    if (model_->objective->loss()->can_collapse() && !losses_.kind.discrete) {
      const Tensor pull =
          losses_.slopes(losses_.moments(path.estimate)).curvature.flatten(1).select(1, 0);
      if (const auto message = find_unsupported(design_, pull, options_))
        messages.push_back(*message);
    }
    if (!penalty_.is_weak || !losses_.can_separate()) return false;
    const auto message =
        find_separating(design_.to_seen.slice(0, 0, -1), path.estimate.factor,
                        penalty_.precision.mv(path.estimate.mean), options_.input_names);
    if (message) messages.push_back(*message);
    return message.has_value();
  }

  void calibrate(Estimate& answer, FitSummary& summary) const {
    const auto found =
        jackknife(design_, losses_,
                  {losses_.moments(answer), answer.factor, penalty_.precision, penalty_.is_update},
                  options_, summary.messages);
    if (!found) return;
    summary.tensors["posterior_factor"] = whole_factor(std::exchange(answer.factor, found->factor));
    summary.figures["degrees_of_freedom"] = found->degrees_of_freedom;
  }

  /// Whitened columns in the block's own coordinates, with 0 for an output that is held there.
  Tensor whole_block(const Tensor& values) const {
    const Tensor free =
        by_output(design_.to_block, values).view({design_.size(), losses_.outputs, -1});
    return torch::constant_pad_nd(free, {0, 0, losses_.drops_first ? 1 : 0, 0}).flatten(0, 1);
  }

  /// A family has no sd of 0, so an output that is held gets a tiny one.
  Tensor whole_factor(const Tensor& factor) const {
    Tensor whole = whole_block(factor);
    if (!losses_.drops_first) return whole;
    const Tensor held = torch::eye(whole.size(0), whole.options());
    return torch::cat({whole, 1e-12 * held.slice(1, 0, std::nullopt, losses_.outputs + 1)}, 1);
  }

  Problem& problem_;
  DeterministicOptions options_;
  std::unique_ptr<LinearModel> model_;
  Tensor whitening_;
  Design design_;
  RowLosses losses_;
  Penalty penalty_;
  std::vector<Path> paths_;
};

}  // namespace
}  // namespace detail

AlgorithmFactory deterministic(const DeterministicOptions& options) {
  return [options](Problem& problem, const Team& team) {
    if (team.cluster.size > 1) detail::refuse("gvi::deterministic: it runs on one rank");
    const torch::NoGradGuard no_grad;
    return std::make_unique<detail::Deterministic>(problem, options);
  };
}

}  // namespace gvi
