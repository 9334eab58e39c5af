#pragma once

#include <exception>
#include <functional>
#include <ranges>

#include "gvi/train/fit.hpp"

namespace gvi {

namespace detail {

/// Hands each batch of one epoch to its argument.
using Batches = std::function<void(const std::function<void(const Data&)>&)>;

FitSummary fit_batches(const Network& network, const Objective& objective, const Batches& batches,
                       const FitOptions& options);

template <class Batch>
Data data_of(const Batch& batch) {
  if constexpr (std::ranges::range<Batch>) {  // examples that no transform has stacked
    std::vector<Tensor> x;
    std::vector<Tensor> y;
    for (const auto& example : batch) {
      x.push_back(example.data);
      y.push_back(example.target);
    }
    return {.x = torch::stack(x), .y = torch::stack(y)};
  } else {
    return {.x = batch.data, .y = batch.target};
  }
}

}  // namespace detail

/// fit() on the batches of a `torch::data` loader, as in `fit(net, objective, *loader)`. The loader
/// sets their size and order. It is read once before training, to count and check its rows.
template <class Loader>
  requires requires(Loader& loader) { *loader.begin(); }
FitSummary fit(const Network& network, const Objective& objective, Loader& loader,
               const FitOptions& options = {}) {
  const auto batches = [&](const std::function<void(const Data&)>& use) {
    std::exception_ptr failure;  // a loader that is left half way cannot start again
    for (auto& batch : loader) {
      try {
        if (!failure) use(detail::data_of(batch));
      } catch (...) {
        failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
  };
  return detail::fit_batches(network, objective, batches, options);
}

}  // namespace gvi
