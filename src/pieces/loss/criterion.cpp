#include "gvi/loss/criterion.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/likelihood/discrete.hpp"
#include "gvi/loss/density.hpp"

namespace gvi {
namespace {

/// Each row's loss, in the target's shape, and what the row counts for in the mean.
struct Counted {
  Tensor losses;
  Tensor counts;
};

/// An output with its variance, which may be undefined.
struct Output {
  Output each(const auto& change) const {
    return {change(mean), variance.defined() ? change(variance) : variance};
  }
  Latent latent() const { return {mean, variance}; }

  Tensor mean;
  Tensor variance;
};

/// The loss that each class would have as the label: `[rows, classes]`.
Tensor loss_of_each_class(const Loss& loss, const Output& rows) {
  const std::int64_t classes = rows.mean.size(-1);
  if (loss.as<NllLossImpl>() != nullptr && rows.mean.dim() == 2 && !rows.variance.defined())
    return -detail::widened(rows.mean).log_softmax(1);
  const Output repeated =
      rows.each([&](const Tensor& t) { return t.repeat_interleave(classes, -2); });
  const Tensor labels = torch::arange(classes, rows.mean.device()).repeat({rows.mean.size(-2)});
  return loss->per_row(repeated.latent(), labels).view({-1, classes});
}

Counted class_losses(const Loss& loss, Output output, Tensor target,
                     const CriterionOptions& options) {
  const std::int64_t classes = loss->outputs(1);
  const Tensor& f = output.mean;
  const bool is_soft = target.is_floating_point() && target.sizes() == f.sizes();
  std::vector<std::int64_t> others = f.sizes().vec();
  if (f.dim() > 2) others.erase(others.begin() + 1);
  const bool is_second =
      f.dim() > 2 && f.size(1) == classes && (is_soft || target.sizes() == others);
  if (is_second) output = output.each([](const Tensor& t) { return t.movedim(1, -1); });
  if (is_second && is_soft) target = target.movedim(1, -1);
  if (!is_soft && target.dim() == 2 && target.size(1) == 1 &&
      f.sizes().slice(0, f.dim() - 1) != target.sizes())
    target = target.squeeze(1);
  const std::vector<std::int64_t> shape =
      target.sizes().slice(0, target.dim() - (is_soft ? 1 : 0)).vec();
  if (f.sizes().slice(0, f.dim() - 1) == shape)  // or else there are draws in front
    output = output.each([](const Tensor& t) { return t.reshape({-1, t.size(-1)}); });
  const Tensor weight =
      options.weight.defined() ? options.weight.to(f.device()) : torch::ones({classes}, f.device());
  detail::require(weight.sizes() == classes, "gvi::criterion", "the weights' shape", weight.sizes(),
                  detail::text("[", classes, "]"));
  const double smoothing = options.label_smoothing;
  detail::require(smoothing >= 0 && smoothing <= 1, "gvi::criterion", "label_smoothing", smoothing,
                  "from 0 to 1");

  if (is_soft) {
    const Tensor shares =
        target.reshape({-1, classes}) * (1 - smoothing) + smoothing / static_cast<double>(classes);
    const Tensor known = ~shares.isnan().any(1);
    return {((loss_of_each_class(loss, output) * shares.nan_to_num() * weight).sum(1) * known)
                .view(shape),
            known};
  }
  const Tensor known = (~target.isnan()).logical_and(target != options.ignore_index).flatten();
  const Tensor labels = target.flatten().masked_fill(~known, 0);
  Tensor losses = loss->per_row(output.latent(), labels);
  const Tensor counts = weight.index_select(0, labels.to(torch::kLong)) * known;
  losses = losses * counts;
  if (smoothing > 0)
    losses = losses.lerp((loss_of_each_class(loss, output) * weight).mean(1) * known, smoothing);
  return {losses.view(shape), counts};
}

Counted other_losses(const Loss& loss, const Output& output, const Tensor& target) {
  const std::int64_t targets = loss->likelihood() ? loss->likelihood()->targets() : 0;
  const bool is_bare = targets == 1 && loss->outputs(1) == 1 && target.dim() > 1 &&
                       target.sizes() == output.mean.sizes() && target.size(-1) != 1;
  const bool has_positions = is_bare || (target.dim() == output.mean.dim() && target.dim() > 2);
  const auto as_rows = [&](const Tensor& t) {
    return has_positions ? t.reshape({-1, is_bare ? 1 : t.size(-1)}) : t;
  };
  const Tensor y = as_rows(target);
  const Latent f = output.each(as_rows).latent();
  Tensor losses;
  if (loss->likelihood().as<BernoulliLikelihoodImpl>() != nullptr &&
      targets == 1) {  // y may be a probability
    losses = loss->per_row(f, y.floor());
    losses =
        losses.lerp(loss->per_row(f, y.ceil()), y.frac().nan_to_num().flatten().to(losses.dtype()));
  } else {
    losses = loss->per_row(f, y);
  }
  const Tensor known = (~y.isnan()).reshape({losses.size(0), -1}).any(1);
  return {has_positions
              ? (losses * known).view(target.sizes().slice(0, target.dim() - (is_bare ? 0 : 1)))
              : losses * known,
          known};
}

}  // namespace

Tensor criterion(const Loss& loss, const Tensor& output, const Tensor& target,
                 const CriterionOptions& options, const Tensor& variance) {
  const detail::FullPrecision full;
  const bool has_classes = loss->likelihood().as<CategoricalLikelihoodImpl>() != nullptr;
  if (!has_classes && (options.weight.defined() || options.label_smoothing != 0))
    detail::refuse(
        "gvi::criterion: class weights and label smoothing need the categorical likelihood");
  Tensor y = target.to(output.device());
  if (loss->likelihood().as<BernoulliLikelihoodImpl>() != nullptr)
    y = y.to(torch::kFloat32).masked_fill(y == options.ignore_index, NAN);
  const auto [losses, counts] = has_classes ? class_losses(loss, {output, variance}, y, options)
                                            : other_losses(loss, {output, variance}, y);
  if (options.reduction == CriterionOptions::Reduction::none) return losses;
  if (options.reduction == CriterionOptions::Reduction::sum) return losses.sum();
  return losses.sum() / counts.to(losses.dtype()).sum().clamp_min(1e-30);
}

}  // namespace gvi
