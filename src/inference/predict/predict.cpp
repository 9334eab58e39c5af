#include "inference/predict/predict.hpp"

#include "base/error.hpp"
#include "gvi/random.hpp"
#include "layers/nn/mode.hpp"
#include "layers/nn/route.hpp"

namespace gvi {

detail::RowOutOfRange::RowOutOfRange(std::int64_t row)
    : std::invalid_argument(text("gvi::predict: the output for row ", row,
                                 " (from 0) overflows; an input is missing or far out of range")),
      row(row) {}

void detail::check_rows(const Tensor& sound) {
  const Tensor bad = sound.logical_not().nonzero();
  if (bad.numel() > 0) throw RowOutOfRange(bad[0].item<std::int64_t>());
}

Latent detail::predict_latent(const Network& network, const Tensor& x,
                              const PredictOptions& options) {
  detail::positive("gvi::predict", "draws", options.draws);
  detail::require(x.dim() > 0 && x.size(0) > 0, "gvi::predict", "x's shape", x.sizes(),
                  "that of one row or more");
  const torch::AutoGradMode graph(options.differentiable);
  const detail::ModeGuard evaluating(*network.ptr(), false);
  // A module that runs once for each draw holds only that draw's activations.
  const detail::Route route(network, options.estimator);
  const std::int64_t chunk = route.stages.empty() ? 512
                             : route.deterministic()
                                 ? 512
                                 : std::max<std::int64_t>(1, 8192 / options.draws);

  std::vector<Tensor> means;
  std::vector<Tensor> covariances;
  for (const Tensor& rows : detail::input_for(*network.ptr(), x).split(chunk)) {
    const RandomScope scope(options.seed);
    const Latent latent = forward(network, rows,
                                  {.estimator = options.estimator,
                                   .draws = options.draws,
                                   .same_for_rows = true,
                                   .fused = !options.differentiable});
    means.push_back(latent.mean);
    if (latent.covariance.defined()) covariances.push_back(latent.covariance);
  }
  const auto joined = [](const std::vector<Tensor>& parts) {
    return parts.empty() ? Tensor() : torch::cat(parts, 1).cpu().to(torch::kFloat64);
  };
  Latent latent(joined(means), joined(covariances));
  Tensor finite = latent.mean.sum(at::IntArrayRef{0, 2});
  if (latent.covariance.defined())
    finite = finite + latent.covariance.flatten(2).sum(at::IntArrayRef{0, 2});
  check_rows(finite.isfinite());
  return latent;
}

detail::Positions detail::positions_for(const Network& network, const Data& rows,
                                        const Latent& latent, const LikelihoodBase& likelihood,
                                        const PredictOptions& options) {
  if (latent.mean.size(2) == likelihood.outputs()) return {};
  return Positions::of(network, rows.x, rows.y, likelihood.outputs(), likelihood.targets(),
                       options.output_dim);
}

Latent detail::with_logits_times(const Latent& latent, double factor) {
  return {latent.mean * factor,
          latent.covariance.defined() ? latent.covariance * (factor * factor) : Tensor()};
}

Predictive detail::with_spread_times(const Predictive& predictive, const Tensor& factors) {
  return predictive.rescaled(predictive.mean() * (1 - factors), factors);
}

Predictive detail::predictive_of(const Likelihood& likelihood, const Latent& latent,
                                 const PredictOptions& options) {
  const Likelihood on_cpu = likelihood.clone();  // also keeps later training out of the result
  on_cpu.ptr()->to(torch::kCPU);
  on_cpu.ptr()->to(torch::kFloat64);
  for (const Tensor& parameter : on_cpu.ptr()->parameters()) parameter.requires_grad_(false);
  const RandomScope scope(options.seed + 1);
  return {*on_cpu, latent, options.draws};
}

Predictive predict(const Network& network, const Likelihood& likelihood, const Tensor& x,
                   const PredictOptions& options) {
  if (!likelihood) {
    detail::refuse("gvi::predict: the likelihood is empty. After a loss that has none, pass a ",
                   "GaussianLikelihood with the noise scale that the intervals should have");
  }
  Latent latent = detail::predict_latent(network, x, options);
  latent = detail::positions_for(network, {x, {}}, latent, *likelihood, options).as_rows(latent);
  return detail::predictive_of(likelihood, latent, options);
}

}  // namespace gvi
