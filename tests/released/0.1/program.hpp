// With the other files here, a program as it was written against release 0.1 (commit 54fe0d5). It
// uses every public header, name and aggregate. Never edit it to suit a later release.
#pragma once

#include <gvi/blackbox/fit.hpp>
#include <gvi/blackbox/hmc.hpp>
#include <gvi/blackbox/model.hpp>
#include <gvi/data/encoding.hpp>
#include <gvi/data/table.hpp>
#include <gvi/divergence/classical.hpp>
#include <gvi/divergence/divergence.hpp>
#include <gvi/divergence/pair.hpp>
#include <gvi/divergence/power.hpp>
#include <gvi/family/family.hpp>
#include <gvi/family/gaussian.hpp>
#include <gvi/family/prior.hpp>
#include <gvi/family/random_tensor.hpp>
#include <gvi/gp/kernel.hpp>
#include <gvi/gp/layer.hpp>
#include <gvi/gvi.hpp>
#include <gvi/latent.hpp>
#include <gvi/likelihood/continuous.hpp>
#include <gvi/likelihood/discrete.hpp>
#include <gvi/likelihood/forecast.hpp>
#include <gvi/likelihood/likelihood.hpp>
#include <gvi/loss/density.hpp>
#include <gvi/loss/loss.hpp>
#include <gvi/loss/residual.hpp>
#include <gvi/loss/scores.hpp>
#include <gvi/models/architectures.hpp>
#include <gvi/models/model.hpp>
#include <gvi/models/names.hpp>
#include <gvi/models/settings.hpp>
#include <gvi/models/tune.hpp>
#include <gvi/nn/conv.hpp>
#include <gvi/nn/convert.hpp>
#include <gvi/nn/embedding.hpp>
#include <gvi/nn/forward.hpp>
#include <gvi/nn/layer.hpp>
#include <gvi/nn/linear.hpp>
#include <gvi/objective.hpp>
#include <gvi/oracle/checks.hpp>
#include <gvi/oracle/conjugate.hpp>
#include <gvi/oracle/regression.hpp>
#include <gvi/piece.hpp>
#include <gvi/random.hpp>
#include <gvi/train/fit.hpp>
#include <gvi/train/metrics.hpp>
#include <gvi/train/predict.hpp>
#include <gvi/train/predictive.hpp>

#include <source_location>

#ifdef __clang__
#pragma clang optimize off  // it compiles much faster
#endif

using torch::Tensor;

inline void expect(bool holds, std::source_location at = std::source_location::current()) {
  if (!holds) throw std::logic_error(c10::str(at.file_name(), ":", at.line(), " does not hold"));
}

inline bool near(const Tensor& a, double b, double tolerance = 1e-5) {
  return (a - b).abs().max().item<double>() <= tolerance;
}

void use_pieces();
void use_training();
void use_tables();
