#include "inference/predict/positions.hpp"

#include <c10/util/accumulate.h>

#include "base/error.hpp"
#include "gvi/random.hpp"
#include "layers/nn/mode.hpp"

namespace gvi::detail {
namespace {

/// The sizes after the rows', without those of 1.
std::vector<std::int64_t> long_sizes(at::IntArrayRef sizes) {
  std::vector<std::int64_t> kept = sizes.slice(1).vec();
  std::erase(kept, 1);
  return kept;
}

}  // namespace

Positions Positions::of(const Network& network, const Tensor& x, const Tensor& y,
                        std::int64_t outputs, std::int64_t targets, std::int64_t output_dim) {
  require(std::abs(output_dim) <= 1, "gvi", "output_dim", output_dim, "1, -1, or 0 to infer it");
  const torch::NoGradGuard no_grad;
  const ModeGuard evaluating(*network.ptr(), false);
  const RandomScope scope(0);
  const std::vector<std::int64_t> shape =
      network(input_for(*network.ptr(), x.slice(0, 0, 2))).sizes().vec();
  const std::int64_t size = c10::multiply_integers(shape.begin() + 1, shape.end());
  if (shape.size() < 3 || size == outputs) return {};

  const auto suits = [&](std::size_t dim) {
    std::vector<std::int64_t> wanted = shape;
    if (outputs > 1) {
      if (shape[dim] != outputs) return false;
      wanted[dim] = targets;
    }
    return !y.defined() || long_sizes(y.sizes()) == long_sizes(wanted);
  };
  const bool first = output_dim != -1 && suits(1);
  const bool last = output_dim != 1 && suits(shape.size() - 1);
  if (first == last && (!first || outputs > 1)) {
    const std::string seen =
        text("gvi: each row's output is ", at::IntArrayRef(shape).slice(1),
             y.defined() ? text(" and its targets are ", y.sizes().slice(1)) : "");
    if (first)
      refuse(seen, ", so the ", outputs,
             " outputs could be first or last; set output_dim to 1 or -1");
    refuse(seen, ", but each time step or pixel needs ", outputs, " outputs and ", targets,
           " targets, along the first or the last of those dimensions");
  }
  return {.count = size / outputs, .outputs_first = !last};
}

Latent Positions::as_rows(const Latent& latent) const {
  if (count == 1) return latent;
  const auto split = [&](const Tensor& t, std::int64_t dim) {  // into positions, then outputs
    return outputs_first ? t.unflatten(dim, {-1, count}).transpose(dim, dim + 1)
                         : t.unflatten(dim, {count, -1});
  };
  Tensor covariance = latent.covariance;
  if (latent.correlated()) {
    covariance = split(split(covariance, 3), 2).diagonal(0, 2, 4).movedim(-1, 2).flatten(1, 2);
  } else if (covariance.defined()) {
    covariance = split(covariance, 2).flatten(1, 2);
  }
  return {split(latent.mean, 2).flatten(1, 2), covariance};
}

Tensor Positions::in_order(const Tensor& y) const {
  if (count == 1) return y.dim() > 2 ? y.flatten(1) : y;
  return (outputs_first ? y.reshape({y.size(0), -1, count}).transpose(1, 2) : y).flatten(1);
}

}  // namespace gvi::detail
