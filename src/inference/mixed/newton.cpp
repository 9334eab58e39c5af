// Each step factors the precision that the rows' expected curvatures give, moves the mean by
// Newton's rule, and then improves the scales and the noise. docs/maths.md has the formulas.

#include "base/messages.hpp"
#include "base/numerics.hpp"
#include "gvi/loss/density.hpp"
#include "gvi/random.hpp"
#include "inference/linear/starts.hpp"
#include "inference/mixed/intervals.hpp"
#include "inference/mixed/precision.hpp"
#include "inference/mixed/problem.hpp"
#include "pieces/loss/targets_checked.hpp"

namespace gvi::detail {
namespace {

/// A step that moves everything by less than this many of its variances is the last.
constexpr double settled_move = 1e-3;

class MixedNewton final : public Algorithm {
 public:
  explicit MixedNewton(MixedProblem& problem)
      : p_(problem), layout_(problem.layout), rows_(problem.rows), precision_(layout_, rows_) {
    epochs = plan.epochs = p_.options.epochs > 0 ? p_.options.epochs : 500;
    plan.cost = static_cast<double>(rows_.x.size(0) * layout_.width() * layout_.width()) / 16;
    const RandomScope scope(seed = p_.options.seed);
    // Far from a count, a robust loss has no slope, so the log loss goes first.
    if (p_.loss->can_collapse() && p_.losses.kind.discrete)
      first_loss_.emplace(NllLoss(p_.loss->likelihood()), p_.y, p_.weights, 1, 16'384);
    marks_ = torch::tensor({first_loss_ ? 0.0 : 1.0, 1.0}, torch::kFloat64);
    start();
  }

  Epoch step(const Turn& turn) override {
    const torch::NoGradGuard no_grad;
    const TargetsChecked checked;
    // Quadrature makes a loss with corners rough, so a long fit takes shorter steps and asks less.
    const double age = static_cast<double>(turn.epoch) / 20;
    const double enough =
        stage() == 0 ? 1 : std::clamp(settled_move * std::pow(age, 6), settled_move, 0.02);
    p_.losses.set_noise(noise_);
    ExpectedLosses& losses = stage() == 0 && first_loss_ ? *first_loss_ : p_.losses;
    if (stage() > 0) set_loss_weight();
    factor();
    OutputMoments at{outputs(p_.coefficients, effects_),
                     precision_.row_variances().view({-1, 1, 1})};
    double moved = move_mean(losses, at);
    const Epoch terms{losses.total(at, at), divergence()};
    if (!std::isfinite(terms.total()))
      throw NumericalError("the mixed model's objective is not finite; check the data's scale");

    std::vector<Tensor> factored;
    for (const auto& [name, value] : state()) factored.push_back(value.clone());
    // Each of the noise and the covariance holds the other back, where effects are many.
    const auto cells = p_.weights.sum().item<double>();
    const auto pinned = curvature_.dot(at.covariance.flatten()).item<double>();
    moved += 2 * losses.improve_noise(at, cells / std::max(cells - pinned, cells / 20));
    noise_.copy_(losses.noise());
    moved += improve_scales();
    moved += renew_curvature(losses, at, 0.7 / std::max(age, 1.0));
    is_factored_ = stage() > 0 && moved < enough;
    if (is_factored_) Algorithm::restore(factored);  // the last move is not worth another factor
    if (moved < enough || losses.is_at_noise_floor()) marks_[0] += 1;
    const auto rows = static_cast<double>(rows_.x.size(0));
    return {terms.loss / rows, terms.divergence / rows};
  }

  bool has_settled(std::int64_t /*epochs*/) const override { return stage() > 1; }

  NamedTensors state() const override {
    NamedTensors all{{"coefficients", p_.coefficients},
                     {"effects", effects_},
                     {"curvature", curvature_},
                     {"noise", noise_},
                     {"marks", marks_}};
    for (std::size_t t = 0; t < p_.scales.size(); ++t) {
      all.insert(all.end(), {{text("scale.", t, ".factor"), p_.scales[t].factor},
                             {text("scale.", t, ".last_step"), p_.scales[t].last_step},
                             {text("scale.", t, ".stride"), p_.scales[t].stride}});
    }
    return all;
  }

  void restore(const std::vector<Tensor>& saved) override {
    Algorithm::restore(saved);
    is_factored_ = false;
  }

  Posterior finish(FitSummary& summary) override {
    const torch::NoGradGuard no_grad;
    p_.losses.set_noise(noise_);
    set_loss_weight();
    factor();
    summary.messages.insert(summary.messages.end(), p_.findings.begin(), p_.findings.end());
    if (!has_settled(0))
      summary.messages.push_back(warning("not-converged", "Newton's steps had not settled after ",
                                         summary.steps,
                                         " of them; allow more epochs, or use fewer group terms"));
    report_idle_terms(summary.messages);
    p_.dense_factor = precision_.dense_factor;
    const auto own = std::make_shared<MixedPosterior>(layout_, 0, precision_.keys.size(0));
    own->coefficients.copy_(p_.coefficients);
    own->effects.copy_(effects_);
    own->dense_factor.copy_(precision_.dense_factor);
    own->pull.copy_(precision_.pull);
    own->freedom.copy_(degrees_of_freedom());
    for (std::size_t t = 0; t < layout_.groups.size(); ++t)
      own->factors[t].copy_(p_.scales[t].factor);
    for (std::int64_t k = 0; k < std::ssize(layout_.smooths); ++k) {
      const std::size_t t = layout_.groups.size() + k;
      own->smooth_freedom[k] = 1 + p_.scales[t].pinned(covariances_of(t)).sum();
    }
    own->precision.copy_(torch::stack({precision_.keys.to(torch::kFloat64), callers_entries()}, 1));
    if (const auto separated = find_separating(p_)) {
      summary.messages.push_back(*separated);
    } else if (p_.options.jackknife) {
      const OutputMoments at{outputs(p_.coefficients, effects_),
                             precision_.row_variances().view({-1, 1, 1})};
      use_jackknife(p_, {at, p_.dense_factor, dense_prior_.diag()}, *own, summary);
    }
    p_.settle(own);
    return {};
  }

 private:
  /// 0 under the first loss, 1 under the problem's own, and 2 once it has settled.
  int stage() const { return marks_[0].item<int>(); }

  void set_loss_weight() {
    p_.losses.loss_weight = p_.options.loss_weight * marks_[1].item<double>();
    p_.losses.weights = p_.losses.loss_weight * p_.weights;
  }

  /// One weighted least-squares fit on the outputs' scale. Under a robust loss, that leaves out the
  /// rows that are far from a fit of trimmed squares.
  void start() {
    const TargetKind& kind = p_.losses.kind;
    const std::int64_t count = rows_.x.size(0);
    const Tensor x = rows_.x.narrow(1, 0, layout_.fixed);
    Tensor residuals = p_.linked - x.mv(x.t().mv(p_.linked) / count);
    auto variance = residuals.square().mean().item<double>();
    curvature_ = p_.weights.clone();
    if (p_.loss->can_collapse() && !kind.discrete && layout_.fixed > 0) {
      const Design design(x, torch::ones_like(p_.weights));
      const std::int64_t most = std::max<std::int64_t>(1500, 5 * design.size());
      const PlainFit trimmed = least_trimmed_squares(design, p_.losses.untied(p_.linked),
                                                     normal({count}).argsort().slice(0, 0, most));
      residuals = p_.linked - design.centred(x).mv(design.to_seen.mv(trimmed.coefficients));
      variance = trimmed.variance;
      curvature_ *= residuals.square() <= 16 * variance;
    }
    variance = kind.discrete ? 1 : std::max(variance, 1e-8 * p_.unit * p_.unit);
    if (!kind.discrete) p_.losses.set_variance(torch::full({1}, variance, torch::kFloat64));
    noise_ = p_.losses.noise();
    curvature_ *= !kind.discrete     ? torch::full({}, 1 / variance, torch::kFloat64)
                  : kind.classes > 0 ? torch::full({}, 0.25, torch::kFloat64)
                                     : (p_.y.amin(1).nan_to_num() + 0.5) / 2;

    const double sd = std::sqrt(variance / 2);
    p_.scales.clear();
    for (const GroupShape& group : layout_.groups)
      p_.scales.emplace_back(group.width, group.is_correlated, sd, 10 * std::max(p_.unit, sd));
    for (std::size_t k = 0; k < layout_.smooths.size(); ++k)
      p_.scales.emplace_back(1, false, sd, 1000 * p_.unit);
    factor();
    const Tensor pulls = curvature_ * (p_.linked - rows_.x.mv(p_.prior_mean));
    std::tie(p_.coefficients, effects_) = precision_.solve(rows_.x.t().mv(pulls), gathered(pulls));
    p_.coefficients += p_.prior_mean;
  }

  Tensor gathered(const Tensor& rows) const { return rows_.gather(rows.unsqueeze(1)).squeeze(1); }
  Tensor outputs(const Tensor& coefficients, const Tensor& effects) const {
    return (rows_.x.mv(coefficients) + rows_.offset).unsqueeze(1) +
           rows_.spread(effects.unsqueeze(1));
  }

  /// The first and last coefficient of the smooth whose scale is number `t`.
  std::pair<std::int64_t, std::int64_t> smooth_range(std::size_t t) const {
    std::int64_t first = layout_.fixed;
    for (std::size_t k = 0; k + layout_.groups.size() < t; ++k) first += layout_.smooths[k];
    return {first, first + layout_.smooths[t - layout_.groups.size()]};
  }
  /// What scale `t` is the prior of, `[levels, width]`, and those levels' covariances.
  Tensor means_of(std::size_t t) const {
    if (t < layout_.groups.size())
      return effects_.slice(0, layout_.first_effect(t), layout_.first_effect(t + 1))
          .view({-1, layout_.groups[t].width});
    const auto [first, end] = smooth_range(t);
    return p_.coefficients.slice(0, first, end).unsqueeze(1);
  }
  Tensor covariances_of(std::size_t t) const {
    if (t < layout_.groups.size()) return precision_.level_covariances(t);
    const auto [first, end] = smooth_range(t);
    return precision_.dense_factor.slice(0, first, end).square().sum(1).view({-1, 1, 1});
  }

  void factor() {
    if (is_factored_) return;
    is_factored_ = true;
    priors_.clear();
    std::vector<Tensor> dense{p_.prior_precision};
    for (std::size_t t = 0; t < p_.scales.size(); ++t) {
      const Tensor own = priors_.emplace_back(p_.scales[t].precision());
      if (t >= layout_.groups.size())
        dense.push_back(own.flatten().expand({layout_.smooths[t - layout_.groups.size()]}));
    }
    dense_prior_ = torch::cat(dense);
    precision_.factor(curvature_, priors_, dense_prior_);
  }

  /// The prior's precision times the distance from its mean, in two parts.
  std::pair<Tensor, Tensor> prior_pull(const Tensor& coefficients, const Tensor& effects) const {
    std::vector<Tensor> parts{effects.new_empty({0})};
    for (std::size_t t = 0; t < layout_.groups.size(); ++t) {
      const Tensor own = effects.slice(0, layout_.first_effect(t), layout_.first_effect(t + 1));
      parts.push_back(own.view({-1, layout_.groups[t].width}).mm(priors_[t]).flatten());
    }
    return {dense_prior_ * (coefficients - p_.prior_mean), torch::cat(parts)};
  }
  double prior_distance(const Tensor& coefficients, const Tensor& effects) const {
    const auto [dense, sparse] = prior_pull(coefficients, effects);
    return (dense.dot(coefficients - p_.prior_mean) + sparse.dot(effects)).item<double>() / 2;
  }

  double divergence() const {
    const Tensor variances = precision_.dense_factor.square().sum(1);
    auto sum = (dense_prior_.dot(variances) - dense_prior_.log().sum()).item<double>();
    for (std::size_t t = 0; t < layout_.groups.size(); ++t) {
      sum +=
          ((priors_[t] * covariances_of(t)).sum() - layout_.groups[t].levels * priors_[t].logdet())
              .item<double>();
    }
    return prior_distance(p_.coefficients, effects_) +
           (sum + precision_.log_det() - static_cast<double>(layout_.dense() + rows_.effects)) / 2;
  }

  /// Returns the step's square length, in the posterior's sds.
  double move_mean(const ExpectedLosses& losses, OutputMoments& at) {
    const RowSlopes slopes = losses.slopes(at);
    const Tensor pulls = losses.weights * slopes.slope.squeeze(1);
    auto [dense, sparse] = prior_pull(p_.coefficients, effects_);
    dense += rows_.x.t().mv(pulls);
    sparse += gathered(pulls);
    const auto [dense_step, sparse_step] = precision_.solve(dense, sparse);
    const auto size = (dense.dot(dense_step) + sparse.dot(sparse_step)).item<double>();
    const double before =
        losses.weights.dot(slopes.value).item<double>() + prior_distance(p_.coefficients, effects_);
    for (int halvings = 0; halvings < 20 && size > 1e-9; ++halvings) {
      const double share = std::exp2(-halvings);
      const Tensor coefficients = p_.coefficients - share * dense_step;
      const Tensor effects = effects_ - share * sparse_step;
      const OutputMoments next{outputs(coefficients, effects), at.covariance};
      if (!(losses.total(next, at) + prior_distance(coefficients, effects) <
            before - 0.05 * share * size))
        continue;
      p_.coefficients.copy_(coefficients);
      effects_.copy_(effects);
      at = next;
      // Thousands of effects need not be placed more finely, each, than a few would be.
      return share * size / (1 + static_cast<double>(rows_.effects) / 100);
    }
    return 0;
  }

  double improve_scales() {
    double moved = 0;
    for (std::size_t t = 0; t < p_.scales.size(); ++t)
      moved += p_.scales[t].improve(means_of(t), covariances_of(t));
    return moved;
  }

  /// Returns how far that moves the variances. A robust loss has a negative curvature at moderate
  /// outliers, which is shared among the other rows, so that the precision stays positive.
  double renew_curvature(const ExpectedLosses& losses, const OutputMoments& at, double share) {
    const Tensor each = p_.weights * losses.slopes(at).curvature.flatten();
    const auto total = each.sum().item<double>();
    double moved = 0;
    if (p_.options.weighs_loss && stage() > 0 && total > 0) {
      const double change = std::log(total / slope_variance(at) / marks_[1].item<double>());
      marks_[1] *= std::exp(std::clamp(change, -1.0, 1.0));
      moved = change * change;
      set_loss_weight();
    }
    const Tensor positive = each.clamp_min(0);
    const double kept = std::clamp(total / (positive.sum().item<double>() + 1e-300), 0.5, 1.0);
    const Tensor wanted = kept * losses.loss_weight * positive;
    const Tensor variances = at.covariance.flatten();
    moved += ((wanted - curvature_).abs().dot(variances) / (1 + curvature_.dot(variances)))
                 .square()
                 .item<double>();
    // Where a row's curvature depends on its variance, whole steps can swing to and fro.
    const bool is_even =
        wanted.div(p_.weights).std(false).item<double>() < 1e-9 * wanted.max().item<double>();
    curvature_.lerp_(wanted, is_even ? 1 : share);
    return moved;
  }

  /// The sum of the rows' expected square slopes. The curvature's ratio to that is the weight under
  /// which a posterior's covariance is the sandwich's (Holmes and Walker 2017).
  double slope_variance(const OutputMoments& at) const {
    const Tensor sd = at.covariance.squeeze(2).sqrt();
    const Tensor narrow = 1e-4 * at.covariance;
    double sum = 1e-300;
    for (const double node : {-std::numbers::sqrt3, 0.0, std::numbers::sqrt3}) {
      const Tensor slope = p_.losses.slopes({at.mean + node * sd, narrow}).slope.squeeze(1);
      sum += p_.weights.dot(slope.square()).item<double>() * (node == 0 ? 4 : 1) / 6;
    }
    return sum;
  }

  void report_idle_terms(std::vector<Message>& messages) const {
    for (std::size_t t = 0; t < layout_.groups.size(); ++t) {
      if (torch::linalg_eigvalsh(p_.scales[t].pinned(covariances_of(t)).sum(0))[0].item<double>() >
          0.05)
        continue;
      messages.push_back(warning(
          "collinear", "the data say nothing of a scale of the group term ",
          p_.options.group_names.at(t),
          ", so that comes from the prior. Leave out the term, or the fixed terms that repeat it"));
    }
  }

  /// Satterthwaite's, from the share of each coefficient's variance that each scale accounts for.
  Tensor degrees_of_freedom() const {
    const Tensor covariance =
        precision_.dense_factor.mm(p_.to_dense.mm(precision_.dense_factor).t());
    const Tensor variances = p_.to_dense.mm(precision_.dense_factor).square().sum(1);
    Tensor left = torch::ones_like(variances);
    Tensor doubt = torch::full_like(variances, 1e-9);
    for (std::size_t t = 0; t < layout_.groups.size(); ++t) {
      const auto [levels, width, is_correlated] = layout_.groups[t];
      const Tensor across = precision_.pull.narrow(0, layout_.first_effect(t), levels * width)
                                .mm(covariance)
                                .view({levels, width, layout_.dense()});
      const Tensor share =
          (across * priors_[t].matmul(across)).sum(at::IntArrayRef{0, 1}) / variances;
      const double pinned = p_.scales[t].pinned(covariances_of(t)).sum(0).trace().item<double>() /
                            static_cast<double>(width);
      doubt += share.square() * static_cast<double>(std::max<std::int64_t>(levels - 1, 1)) /
               (pinned * pinned + 1e-12);
      left -= share;
    }
    const auto spare =
        (p_.weights.sum() - curvature_.dot(precision_.row_variances())).item<double>();
    if (!p_.losses.kind.discrete && noise_.numel() > 0)
      doubt += left.square() / std::max(spare, 1.0);
    return (1 / doubt).clamp_min(1);
  }

  /// The effects' precision, in the caller's coordinates.
  Tensor callers_entries() const {
    MixedRows given = rows_;
    std::vector<Tensor> loadings{rows_.loadings.narrow(1, 0, 0)};
    std::vector<Tensor> priors;
    for (std::size_t t = 0; t < layout_.groups.size(); ++t) {
      const Tensor back = p_.to_group[t].inverse();
      loadings.push_back(rows_.values[t].mm(back));
      priors.push_back(back.t().mm(priors_[t]).mm(back));
    }
    given.loadings = torch::cat(loadings, 1);
    return precision_.entries(curvature_, priors, &given);
  }

  MixedProblem& p_;
  const MixedLayout& layout_;
  const MixedRows& rows_;
  MixedPrecision precision_;
  std::optional<ExpectedLosses> first_loss_;
  Tensor effects_;
  Tensor curvature_;  // [rows], weighted
  Tensor noise_;
  Tensor marks_;                // the stage, and what the loss's weight is multiplied by
  std::vector<Tensor> priors_;  // each scale's precision, as it was factored; so is the next
  Tensor dense_prior_;
  bool is_factored_ = false;  // for the scales and the curvatures as they stand
};

}  // namespace

AlgorithmFactory mixed_newton() {
  return [](Problem& problem, const Team& /*team*/) {
    const torch::NoGradGuard no_grad;
    return std::make_unique<MixedNewton>(dynamic_cast<MixedProblem&>(problem));
  };
}

}  // namespace gvi::detail
