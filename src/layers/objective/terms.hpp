#pragma once

#include "layers/backend.hpp"

/// The objective's terms under any backend. Plain operations compute whatever it declines.
namespace gvi::detail {

/// Throws if the block's posterior is in float16 or bfloat16.
void refuse_half_precision(const ObjectiveImpl::Block& block);

/// Objective::forward, with the fast paths of `backend`.
Terms terms(const ObjectiveImpl& objective, const Latent& output, const Tensor& y,
            const Backend& backend);

/// Objective::divergence, likewise.
Tensor divergence_term(const ObjectiveImpl& objective, const Backend& backend);

/// Puts to `backend` what terms() would, but computes nothing that it declines.
void attempt_terms(const ObjectiveImpl& objective, const Latent& output, const Tensor& y,
                   const Backend& backend);

}  // namespace gvi::detail
