#include "cpu/stage/loss_stage.hpp"

#include "base/draws.hpp"
#include "gvi/random.hpp"

namespace gvi::fused {
namespace {

constexpr float least_variance = 1e-24F;

void gather(const Tensor& all, std::int64_t width, std::span<const std::int64_t> batch,
            std::vector<float>& to) {
  const auto* from = all.const_data_ptr<float>();
  to.resize(batch.size() * width);
  for (std::int64_t k = 0; k < width; ++k) {
    for (std::int64_t i = 0; i < std::ssize(batch); ++i)
      to[i * width + k] = from[batch[i] * width + k];
  }
}

}  // namespace

LossStage::LossStage(const ObjectiveImpl& objective, std::optional<LossFormula> formula, Tensor y,
                     Tensor weights, std::int64_t draws)
    : loss_(objective.loss()),
      loss_weight_(objective.options().loss_weight),
      formula_(std::move(formula)),
      all_targets_(std::move(y)),
      all_weights_(std::move(weights)),
      width_(all_targets_.size(1)),
      passes_(takes_parts() ? draws : 1),
      noises_(formula_ ? formula_->noises.size() : 0) {}

std::optional<Formula> LossStage::formula_for(Gradients& gradients) const {
  if (!formula_) return std::nullopt;
  Formula formula = formula_->formula;
  for (const auto& parameter : formula_->parameters)
    formula.bind(parameter, gradients.of(parameter.tensor));
  return formula;
}

bool LossStage::trace_holds(const loops::Loops& loops, bool with_gradients) const {
  if (!formula_ || !formula_->is_traced) return true;
  constexpr std::int64_t rows = 12;
  LossStage probe = *this;
  probe.passes_ = with_gradients && takes_parts() ? 2 : 1;
  std::array<std::int64_t, rows> batch{};
  for (std::int64_t i = 0; i < rows; ++i) batch[i] = i * all_targets_.size(0) / rows;
  const std::int64_t width = formula_->mean.size(-1);
  const bool has_variance = formula_->variance.defined();
  const auto blank = [&] {
    const Tensor mean =
        torch::empty({probe.passes_ * formula_->mean.draws(), rows, width}, torch::kFloat32);
    return Latent(mean, has_variance ? torch::full_like(mean, 0.09) : Tensor());
  };
  const Latent output = blank();
  const Latent slopes = blank();
  const NamedTensors parameters =
      with_gradients ? detail::trainable_parameters(*loss_.ptr()) : NamedTensors();
  const auto no_gradients = [&] {
    std::vector<Tensor> sums;
    for (const auto& [name, parameter] : parameters) sums.push_back(torch::zeros_like(parameter));
    return Gradients(parameters, sums);
  };

  Gradients ours = no_gradients();
  double value = 0;
  {
    const RandomScope scope(0);
    probe.begin(loops, batch);
    auto* mean = output.mean.data_ptr<float>();
    loops::normal(1, mean, output.mean.numel());
    for (std::int64_t i = 0; i < output.mean.numel(); ++i) {  // near the targets, and far from them
      const std::int64_t row = i / width % rows;
      const float target = probe.targets_[row * width_ + i % width % width_];
      mean[i] *= std::exp2(static_cast<float>(row % 5 - 3));
      if (!loss_->smooth() && row % 2 == 0 && std::isfinite(target)) mean[i] += target;
    }
    std::optional<Formula> formula = formula_for(ours);
    for (std::int64_t draw = 0; formula && draw < probe.passes_; ++draw) {
      const auto at = [&](const Tensor& t) {
        return t.defined() ? t.data_ptr<float>() + draw * rows * width : nullptr;
      };
      value +=
          probe.run(loops, *formula,
                    {at(output.mean), at(output.covariance), at(slopes.mean), at(slopes.covariance),
                     Layout{.cell = 1, .row = width, .draw = rows * width}},
                    {.draw = draw, .first = 0, .rows = rows});
    }
  }
  const RandomScope scope(0);
  const auto is_near = [&](double other) {
    return std::abs(value - other) <= 1e-4 * (std::abs(other) + 0.1 * loss_weight_);
  };
  try {
    if (!with_gradients) {
      const torch::NoGradGuard no_grad;
      const Tensor y = torch::from_blob(probe.targets_.data(), {rows, width_}, torch::kFloat32);
      const Tensor losses = loss_->expectation(output, {y, y.options()}).to(y.dtype()).contiguous();
      double total = 0;
      for (std::int64_t i = 0; i < rows; ++i)
        total +=
            losses.const_data_ptr<float>()[i] * (probe.weights_.empty() ? 1 : probe.weights_[i]);
      return is_near(loss_weight_ * total / rows);
    }
    Gradients theirs = no_gradients();
    const Latent wanted = blank();
    const auto same = [](const Tensor& a, const Tensor& b) {
      return !a.defined() || ((a - b).abs().max() <= 1e-3 * b.abs().max() + 1e-6).item<bool>();
    };
    return is_near(probe.run(output, wanted, theirs)) && same(slopes.mean, wanted.mean) &&
           same(slopes.covariance, wanted.covariance) &&
           std::ranges::equal(ours.sums(), theirs.sums(), same);
  } catch (const std::exception&) {  // the step under autograd will throw it again if it matters
    return false;
  }
}

void LossStage::drop_formula() {
  formula_.reset();
  passes_ = 1;
}

void LossStage::begin(const loops::Loops& loops, std::span<const std::int64_t> batch) {
  rows_ = std::ssize(batch);
  gather(all_targets_, width_, batch, targets_);
  if (all_weights_.defined()) gather(all_weights_, 1, batch, weights_);
  if (!formula_) return;
  for (std::size_t i = 0; i < noises_.size(); ++i) {
    const auto& [symbol, same_for_rows] = formula_->noises[i];
    noises_[i].resize(symbol.cells().size() * passes_ * (same_for_rows ? 1 : rows_));
    loops::normal(detail::next_seed(), noises_[i].data(), std::ssize(noises_[i]), loops.set);
  }
}

double LossStage::run(const loops::Loops& loops, Formula& formula, const Outputs& outputs,
                      const Part& part) const {
  const LossFormula& inputs = formula_.value();  // NOLINT(bugprone-unchecked-optional-access)
  formula.bind(inputs.mean, outputs.mean, outputs.d_mean, outputs.layout);
  formula.bind(inputs.variance, outputs.covariance, outputs.d_covariance, outputs.layout);
  formula.bind(inputs.target, targets_.data() + part.first * width_, nullptr,
               {.cell = 1, .row = width_});
  if (inputs.weight.defined()) formula.bind(inputs.weight, weights_.data() + part.first, nullptr);
  for (std::size_t i = 0; i < noises_.size(); ++i) {  // each is [its draws, passes, rows, cells]
    const auto& [symbol, same_for_rows] = inputs.noises[i];
    const std::int64_t cells = symbol.size(-1);
    const std::int64_t row = same_for_rows ? 0 : cells;
    const std::int64_t pass = same_for_rows ? cells : rows_ * cells;
    formula.bind(symbol, noises_[i].data() + part.draw * pass + part.first * row, nullptr,
                 {.cell = 1, .row = row, .draw = passes_ * pass});
  }
  const double weight = loss_weight_ / static_cast<double>(rows_ * passes_);
  return loops.run_program(formula.program(), part.rows, static_cast<float>(weight));
}

double LossStage::run(const Latent& output, const Latent& slopes, Gradients& gradients) {
  const torch::AutoGradMode graph(true);
  const Tensor y = torch::from_blob(targets_.data(), {rows_, width_}, torch::kFloat32);
  if (!takes_draws_) {
    const RandomScope aside(0);
    loss_->per_row({output.mean.clone(), output.covariance}, y);  // which checks the shapes
    takes_draws_ = !loss_->couples_draws() && !output.correlated() &&
                   loss_->method(output) == Method::monte_carlo;
  }
  if (*takes_draws_) return run_on_draws(output, slopes, gradients);

  std::vector<Tensor> leaves{output.mean.detach().requires_grad_()};
  if (output.covariance.defined()) leaves.push_back(output.covariance.detach().requires_grad_());
  const Latent copy(leaves[0].clone(), leaves.size() > 1 ? leaves[1].clone() : Tensor());
  const auto [total, found] = differentiate(loss_->per_row(copy, y), leaves, gradients);
  slopes.mean.copy_(found[0]);
  if (leaves.size() > 1) slopes.covariance.copy_(found[1]);
  return total;
}

// The draws are those of Latent::sample. The loss gets a copy, which it may change in place.
double LossStage::run_on_draws(const Latent& output, const Latent& slopes, Gradients& gradients) {
  const std::int64_t size = output.mean.numel();
  const std::int64_t pairs = output.covariance.defined() ? detail::latent_draws / 2 : 0;
  const Tensor f =
      pairs == 0
          ? output.mean.detach()
          : at::empty({2 * pairs * output.mean.size(0), rows_, output.mean.size(2)}, at::kFloat);
  const auto* mean = output.mean.const_data_ptr<float>();
  const float* variance = pairs > 0 ? output.covariance.const_data_ptr<float>() : nullptr;
  std::vector<float> offsets(pairs * size);
  if (pairs > 0) loops::normal(detail::next_seed(), offsets.data(), pairs * size);
  auto* drawn = f.data_ptr<float>();
  for (std::int64_t i = 0; i < size && pairs > 0; ++i) {
    const float sd = std::sqrt(std::max(variance[i], least_variance));
    for (std::int64_t at = i; at < pairs * size; at += size) {
      offsets[at] *= sd;
      drawn[at] = mean[i] + offsets[at];
      drawn[at + pairs * size] = mean[i] - offsets[at];
    }
  }

  const Targets y(torch::from_blob(targets_.data(), {rows_, width_}, torch::kFloat32), f.options());
  const auto [total, found] =
      differentiate(loss_->evaluate(f.requires_grad_().clone(), y), {f}, gradients);
  const auto* slope = found[0].const_data_ptr<float>();
  auto* d_mean = slopes.mean.data_ptr<float>();
  if (pairs == 0) {
    std::copy_n(slope, size, d_mean);
    return total;
  }
  auto* d_variance = slopes.covariance.data_ptr<float>();
  for (std::int64_t i = 0; i < size; ++i) {
    d_mean[i] = d_variance[i] = 0;
    for (std::int64_t at = i; at < pairs * size; at += size) {
      d_mean[i] += slope[at] + slope[at + pairs * size];
      d_variance[i] += (slope[at] - slope[at + pairs * size]) * offsets[at];
    }
    d_variance[i] *= variance[i] > least_variance ? 0.5F / variance[i] : 0;
  }
  return total;
}

std::pair<double, std::vector<Tensor>> LossStage::differentiate(const Tensor& losses,
                                                                const std::vector<Tensor>& leaves,
                                                                Gradients& gradients) const {
  const Tensor values = losses.to(torch::kFloat32).contiguous();
  const Tensor factors = at::empty(values.sizes(), at::kFloat);
  const std::span value(values.const_data_ptr<float>(), values.numel());
  auto* factor = factors.data_ptr<float>();
  const double each = loss_weight_ / static_cast<double>(value.size());
  double total = 0;
  for (std::size_t i = 0; i < value.size(); ++i) {
    const double weight = weights_.empty() ? each : each * weights_[i % weights_.size()];
    factor[i] = static_cast<float>(weight);
    total += weight * value[i];
  }
  std::vector<Tensor> found = gradients.add(values, factors, leaves);
  for (std::size_t i = 0; i < found.size(); ++i)
    found[i] = found[i].defined() ? found[i].contiguous() : torch::zeros_like(leaves[i]);
  return {total, found};
}

}  // namespace gvi::fused
