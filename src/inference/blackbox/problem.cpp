#include "inference/blackbox/problem.hpp"

#include <c10/util/Exception.h>
#include <torch/autograd.h>

#include <iomanip>

#include "base/messages.hpp"
#include "gvi/blackbox/hmc.hpp"
#include "gvi/random.hpp"

namespace gvi {
namespace detail {
namespace {

/// Its coordinates are the model's own, and one call of the loss takes many points.
class BlackBoxEnergy final : public Energy {
 public:
  explicit BlackBoxEnergy(const BlackBoxProblem& problem)
      : model(problem.model), data(problem.data), prior_weight(problem.prior_weight) {
    rows = rows_of(data);
    unit.resize(model.start.size(0), 1);
    precision.resize(unit.size(), 0);
    decisions = {{"the whole step", "the model is a black box"}};
  }

  Tensor start(bool afresh) const override {
    const Tensor own = on_host(model.start.detach());
    return afresh ? own + normal(own.sizes(), torch::kFloat64) : own;
  }
  std::pair<Tensor, Tensor> operator()(const Tensor& points) override;
  Tensor theta_at(const Tensor& points) override { return points; }
  std::span<const double> theta() const override { return last_; }

  Epoch evaluate(std::span<const double> point, std::span<const std::int64_t> batch,
                 std::span<double> gradient) override {
    last_.assign(point.begin(), point.end());
    BlackBoxProblem some(model, data, prior_weight);
    if (std::ssize(batch) <
        rows) {  // a whole batch keeps its order, as a parameter may belong to each row
      const Tensor index =
          at::tensor(at::IntArrayRef(batch.data(), batch.size())).to(model.start.device());
      for (Tensor* t : {&some.data.x, &some.data.y})
        *t = t->defined() ? t->index_select(0, index) : *t;
      some.model.loss_weight *= static_cast<double>(rows) / static_cast<double>(batch.size());
    }
    const auto [value, slope] =
        BlackBoxEnergy(some)(at::tensor(last_, torch::kFloat64).unsqueeze(0));
    std::copy_n(slope.contiguous().data_ptr<double>(), size(), gradient.begin());
    return {.loss = value.item<double>()};
  }

 private:
  BlackBoxModel model;
  Data data;
  double prior_weight;
  std::vector<double> last_;
};

std::pair<Tensor, Tensor> BlackBoxEnergy::operator()(const Tensor& points) {
  const auto in_parts = [&](std::int64_t count) {
    std::vector<Tensor> energies;
    std::vector<Tensor> slopes;
    for (const Tensor& part : points.split(count))
      std::tie(energies.emplace_back(), slopes.emplace_back()) = (*this)(part);
    return std::pair(torch::cat(energies), torch::cat(slopes));
  };
  const std::int64_t most = std::max<std::int64_t>(4, 2'000'000 / rows);
  if (points.size(0) > most) return in_parts(most);
  const auto nowhere = [&] {
    return points.size(0) > 1
               ? in_parts(1)
               : std::pair(points.new_full({1}, HUGE_VAL), torch::zeros_like(points));
  };
  try {
    const torch::AutoGradMode graph(true);
    const Tensor at =
        points.to(model.start.device(), model.start.scalar_type()).detach().requires_grad_();
    const Tensor energy = energy_of(model, at, data, prior_weight);
    const Tensor slope =
        on_host(torch::autograd::grad({energy}, {at}, {torch::ones_like(energy)})[0]);
    const Tensor value = on_host(energy.detach());
    if (std::isfinite(value.sum().item<double>() + slope.sum().item<double>()))
      return {value, slope};
    const Tensor fails = ~(value + slope.sum(1)).isfinite();
    return {value.masked_fill(fails, HUGE_VAL), slope.masked_fill(fails.unsqueeze(1), 0)};
  } catch (const c10::LinAlgError&) {
    return nowhere();
  } catch (const NumericalError&) {
    return nowhere();
  }
}

}  // namespace

std::unique_ptr<Energy> BlackBoxProblem::energy() {
  return std::make_unique<BlackBoxEnergy>(*this);
}

void BlackBoxProblem::check_draws(FitSummary& summary) {
  const Posterior& draws = summary.posterior;
  if (draws.theta().size(1) < 8) return;
  const Tensor values = draws.values();
  const Diagnostics d = diagnose(values);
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
  summary.messages.insert(summary.messages.begin(), all.begin(), all.end());
}

Posterior::Source source_of(const BlackBoxModel& model) {
  return {.named = [model](const Tensor& theta) {
    const Tensor flat = theta.to(model.start.device(), model.start.scalar_type());
    return model.named_values ? model.named_values(flat) : NamedTensors{{"theta", flat}};
  }};
}

ParameterDraws finished_draws(const FitSummary& summary) {
  if (summary.stop == FitSummary::Stop::callback) throw Stopped("the sampler was stopped");
  return ParameterDraws(summary.posterior);
}

}  // namespace detail

ParameterDraws::ParameterDraws(const BlackBoxModel& model, const Tensor& theta) {
  detail::check_model(model);
  const Tensor chains = theta.dim() == 2 ? theta.unsqueeze(0) : theta;
  detail::require(chains.dim() == 3 && chains.numel() > 0 && chains.size(2) == model.start.size(0),
                  "gvi::ParameterDraws", "theta's shape", theta.sizes(),
                  detail::text("[chains, draws, ", model.start.size(0), "]"));
  Posterior::operator=(Posterior(detail::source_of(model), chains));
}

NutsFit sample_nuts(const BlackBoxModel& model, const Data& data, const NutsOptions& options,
                    const RunControl& control) {
  detail::BlackBoxProblem problem(model, data);
  FitSummary summary = run(problem, nuts(options), control);
  return {summary, detail::finished_draws(summary), summary.figures["acceptance"],
          std::llround(summary.figures["divergent_trajectories"])};
}

}  // namespace gvi
