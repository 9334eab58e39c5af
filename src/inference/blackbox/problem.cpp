#include "inference/blackbox/problem.hpp"

#include <iomanip>

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "gvi/blackbox/hmc.hpp"
#include "gvi/random.hpp"
#include "inference/blackbox/gradient_check.hpp"
#include "inference/blackbox/modes.hpp"
#include "inference/posterior/diagnostics.hpp"

namespace gvi {
namespace detail {
namespace {

using Part = Evaluator::Part;

/// Its coordinates are the model's own. Under autograd, one call of the loss takes many points.
class BlackBoxEnergy final : public Energy {
 public:
  BlackBoxEnergy(std::shared_ptr<const Evaluator> evaluator, Part part)
      : evaluator_(std::move(evaluator)), part_(part) {
    rows = rows_of(evaluator_->data);
    unit.resize(evaluator_->model.start.size(0), 1);
    precision.resize(unit.size(), 0);
    if (evaluator_->is_recorded()) replay_ = evaluator_->replay(part);
  }

  Tensor start(bool afresh) const override {
    const Tensor own = on_host(evaluator_->model.start.detach());
    return afresh ? own + normal(own.sizes(), torch::kFloat64) : own;
  }
  Tensor theta_at(const Tensor& points) override { return points; }
  std::span<const double> theta() const override { return last_; }
  std::unique_ptr<Energy> copy() const override {
    return replay_ ? std::make_unique<BlackBoxEnergy>(evaluator_, part_) : nullptr;
  }

  void evaluate_all(const double* points, std::span<double> energies, double* slopes) override {
    if (!replay_)
      return take(evaluator_->under_autograd(part_, matrix_of(points, std::ssize(energies))),
                  energies, slopes);
    for (std::size_t k = 0; k < energies.size(); ++k, points += size(), slopes += size()) {
      replay_->run(points);
      if (const double surprises = replay_->result(0); surprises != 0) {
        take(evaluator_->off_tape(part_, matrix_of(points, 1), surprises), energies.subspan(k, 1),
             slopes);
      } else {
        take_one([&](std::int64_t j) { return replay_->result(j + 1); }, energies[k], slopes);
      }
    }
  }

  Epoch evaluate(std::span<const double> point, std::span<const std::int64_t> batch,
                 std::span<double> gradient) override {
    last_.assign(point.begin(), point.end());
    double energy = 0;
    if (std::ssize(batch) == rows) {  // it keeps its order, as a parameter may belong to each row
      evaluate_all(point.data(), {&energy, 1}, gradient.data());
      return {.loss = energy};
    }
    BlackBoxModel model = evaluator_->model;
    Data data = evaluator_->data;
    const Tensor index =
        at::tensor(at::IntArrayRef(batch.data(), batch.size())).to(model.start.device());
    for (Tensor* t : {&data.x, &data.y}) *t = t->defined() ? t->index_select(0, index) : *t;
    model.loss_weight *= static_cast<double>(rows) / static_cast<double>(batch.size());
    const Evaluator some(model, data, evaluator_->prior_weight, "the rows change");
    take(some.under_autograd(part_, matrix_of(point.data(), 1)), {&energy, 1}, gradient.data());
    return {.loss = energy};
  }

 private:
  Tensor matrix_of(const double* points, std::int64_t count) const {
    return at::tensor(at::ArrayRef(points, count * size()), torch::kFloat64).view({count, size()});
  }

  /// `number(0)` is the energy, and its slopes follow.
  void take_one(const auto& number, double& energy, double* slope) const {
    double total = energy = number(0);
    for (std::int64_t j = 0; j < size(); ++j) total += slope[j] = number(j + 1);
    if (std::isfinite(total)) return;
    energy = HUGE_VAL;
    std::fill_n(slope, size(), 0);
  }

  void take(const Tensor& found, std::span<double> energies, double* slopes) const {
    const Tensor flat = found.contiguous();
    for (std::int64_t k = 0; k < std::ssize(energies); ++k) {
      const double* row = flat.const_data_ptr<double>() + k * (1 + size());
      take_one([&](std::int64_t j) { return row[j]; }, energies[k], slopes + k * size());
    }
  }

  std::shared_ptr<const Evaluator> evaluator_;
  Part part_;
  std::optional<fused::Replay> replay_;
  std::vector<double> last_;
};

/// Each row's log density and its weighted loss, `[draws, rows]`.
std::vector<Tensor> row_terms(const BlackBoxModel& model, const Data& data, const Tensor& theta) {
  return with_sound_tape([&](std::string obstacle) {
    const BlackBoxProblem problem(model, data, 1, std::move(obstacle));
    require(theta.defined() && theta.size(-1) == model.start.size(0), "gvi::log_densities",
            "the draws' size", theta.defined() ? theta.size(-1) : 0,
            text("the model's ", model.start.size(0)));
    const Tensor all = theta.flatten(0, 1);
    problem.evaluator->check(all.slice(0, 0, std::nullopt, 1 + all.size(0) / 2));
    const Tensor first = (*problem.evaluator)(Part::rows, all.slice(0, 0, 1));
    require_memory(16 * static_cast<double>(first.numel() * all.size(0)),
                   "each row's log density under each draw", "use fewer draws");
    return (*problem.evaluator)(Part::rows, all).chunk(2, 1);
  });
}

}  // namespace

BlackBoxProblem::BlackBoxProblem(const BlackBoxModel& given, const Data& data, double prior_weight,
                                 std::string obstacle)
    : model(placed(given)),
      data(rows_beside(model, data)),
      evaluator(std::make_shared<Evaluator>(model, this->data, prior_weight, std::move(obstacle))) {
}

BlackBoxProblem::BlackBoxProblem(std::shared_ptr<const Evaluator> evaluator, Part part)
    : model(evaluator->model),
      data(evaluator->data),
      evaluator(std::move(evaluator)),
      part_(part) {}

std::unique_ptr<Energy> BlackBoxProblem::energy() {
  auto made = std::make_unique<BlackBoxEnergy>(evaluator, part_);
  made->decisions = decisions();
  return made;
}

std::vector<Decision> BlackBoxProblem::decisions() const {
  return {{"the model", evaluator->obstacle()}};
}

void BlackBoxProblem::report_route(std::vector<Message>& messages) const {
  if (!evaluator->is_recorded() && model.record) {
    messages.push_back(
        info("autograd", "the model runs under autograd, because ", evaluator->obstacle()));
    if (const auto fault = evaluator->has_failed() ? check_gradient(*evaluator) : std::nullopt)
      messages.insert(messages.begin(), *fault);
  } else if (evaluator->branches()) {
    messages.push_back(info("autograd",
                            "the model branches on a parameter's value, so some points run under "
                            "autograd, which is slower; torch's where() avoids that"));
  }
}

Posterior::Source BlackBoxProblem::source() const {
  // Only a model of one draw needs its tape for this.
  const auto own = is_of_one_draw(model)
                       ? evaluator
                       : std::make_shared<Evaluator>(model, Data(), 1, "it is not needed");
  return {.named = [own](const Tensor& theta) { return own->values(theta); }};
}

Posterior BlackBoxProblem::drawn(const Tensor& theta) {
  require(theta.dim() == 3 && theta.numel() > 0 && theta.size(2) == model.start.size(0),
          "gvi::ParameterDraws", "theta's shape", theta.sizes(),
          text("[chains, draws, ", model.start.size(0), "]"));
  return Posterior(source(), beside(model.start, theta));
}

void BlackBoxProblem::check_draws(FitSummary& summary) {
  const Posterior& draws = summary.posterior;
  const Tensor all_draws = draws.theta().flatten(0, 1);
  evaluator->check(all_draws.slice(0, 0, std::nullopt, 1 + all_draws.size(0) / 2));
  report_route(summary.messages);
  if (!evaluator->is_recorded() && is_random(*evaluator, all_draws.slice(0, 0, 1))) {
    summary.messages.insert(
        summary.messages.begin(),
        warning("random-loss",
                "the model gives another loss each time at the same parameters, so these draws are "
                "not from its posterior. Declare what it draws at random as parameters"));
    return;
  }
  if (draws.theta().size(1) < 8) return;
  const Tensor values = draws.values();
  const Diagnostics d = diagnose_mixing(values);
  // A derived value may well be constant.
  const Tensor is_fixed = (values == values[0][0]).flatten(0, 1).all(0) &
                          (draws.theta() != draws.theta()[0][0]).any().cpu();
  const auto [r_hat, unmixed] = d.r_hat.masked_fill(is_fixed, 1).max(0);
  const auto [size, slowest] =
      torch::minimum(d.bulk_size, d.tail_size).masked_fill(is_fixed, HUGE_VAL).min(0);
  const auto name = [&](const Tensor& index) { return draws.names()[index.item<std::int64_t>()]; };
  std::vector<Message> all;
  if (r_hat.item<double>() > 1.01)
    all.push_back(warning(
        "r-hat", "the chains disagree: R-hat is ", std::setprecision(4), r_hat.item<double>(),
        " for ", name(unmixed),
        ". Take more draws, and look for several modes or a parameter that nothing pins down"));
  if (size.item<double>() < 100 * static_cast<double>(values.size(0)))
    all.push_back(warning("few-effective-draws", "the draws of ", name(slowest), " are worth only ",
                          std::lround(size.item<double>()), " independent ones; take more"));
  if (const auto other = all.empty() ? find_other_mode(*this, all_draws) : std::nullopt)
    all.push_back(*other);
  summary.messages.insert(summary.messages.begin(), all.begin(), all.end());
}

ParameterDraws finished_draws(const FitSummary& summary) {
  if (summary.stop == FitSummary::Stop::callback) throw Stopped("the sampler was stopped");
  return ParameterDraws(summary.posterior);
}

}  // namespace detail

ParameterDraws::ParameterDraws(const BlackBoxModel& model, const Tensor& theta)
    : Posterior(detail::BlackBoxProblem(model, {}, 1,
                                        detail::is_of_one_draw(model) ? "" : "it is not needed")
                    .drawn(theta.dim() == 2 ? theta.unsqueeze(0) : theta)) {}

Tensor log_densities(const BlackBoxModel& model, const Data& data, const ParameterDraws& draws) {
  return detail::row_terms(model, data, draws.theta())[0].unflatten(0, {draws.theta().size(0), -1});
}

LeaveOneOut leave_one_out(const BlackBoxModel& model, const Data& data,
                          const ParameterDraws& draws) {
  const std::vector<Tensor> terms = detail::row_terms(model, data, draws.theta());
  const Tensor sizes = detail::effective_sizes(draws.values()) / terms[0].size(0);
  const auto efficiency = sizes.masked_fill(sizes == 0, 1).mean().item<double>();  // as in ArviZ
  return leave_one_out(terms[0], terms[1], draws.theta().size(0) > 1 ? efficiency : 1);
}

NutsFit sample_nuts(const BlackBoxModel& model, const Data& data, const NutsOptions& options,
                    const RunControl& control) {
  FitSummary summary = detail::with_sound_tape([&](std::string obstacle) {
    detail::BlackBoxProblem problem(model, data, 1, std::move(obstacle));
    return run(problem, nuts(options), control);
  });
  return {summary, detail::finished_draws(summary), summary.figures["acceptance"],
          std::llround(summary.figures["divergent_trajectories"])};
}

}  // namespace gvi
