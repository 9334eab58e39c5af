#include "cpu/fused/loss_stage.hpp"

#include "gvi/random.hpp"

namespace gvi::fused {
namespace {

void gather(const Tensor& all, std::int64_t width, std::span<const std::int64_t> batch,
            std::vector<float>& to) {
  const float* from = all.const_data_ptr<float>();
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
  std::vector<Tensor> leaves{output.mean.detach().requires_grad_()};
  if (output.covariance.defined()) leaves.push_back(output.covariance.detach().requires_grad_());
  const Tensor y = torch::from_blob(targets_.data(), {rows_, width_}, torch::kFloat32);
  const Tensor losses = loss_->per_row({leaves[0], leaves.size() > 1 ? leaves[1] : Tensor()}, y)
                            .to(torch::kFloat32)
                            .contiguous();

  const Tensor factors = torch::empty({rows_}, torch::kFloat32);
  double total = 0;
  for (std::int64_t i = 0; i < rows_; ++i) {
    const double factor =
        loss_weight_ / static_cast<double>(rows_) * (weights_.empty() ? 1 : weights_[i]);
    factors.data_ptr<float>()[i] = static_cast<float>(factor);
    total += factor * losses.const_data_ptr<float>()[i];
  }
  const std::vector<Tensor> found = gradients.add(losses, factors, leaves);
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Tensor& to = i == 0 ? slopes.mean : slopes.covariance;
    found[i].defined() ? to.copy_(found[i]) : to.zero_();
  }
  return total;
}

}  // namespace gvi::fused
