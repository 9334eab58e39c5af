#pragma once

#include <functional>
#include <string_view>

#include "gvi/loss/loss.hpp"

namespace gvi::detail {

/// Runs `use` on two draws of one made-up row. If the likelihood lacks something that it needs,
/// refuses the pairing in the name of `where`.
void probe(std::string_view where, const Likelihood& likelihood,
           const std::function<void(const Tensor& f, const Targets& y)>& use);

/// Probes the loss's `evaluate`.
void probe(std::string_view where, const LossBase& loss);

/// Refuses a discrete likelihood, for `reason`.
void require_continuous(std::string_view where, const Likelihood& likelihood, const char* reason);

}  // namespace gvi::detail
