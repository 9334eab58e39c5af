#pragma once

#include "gvi/symbol.hpp"

/// Operations along the first dimension of `[draws, rows, cells]`, for tensors and for symbols.
namespace gvi::detail {

/// The draws around each Gaussian mean, where a loss has no better way to its expectation.
constexpr std::int64_t latent_draws = 8;

/// Standard normal draws for `copies` of `like`, one after another.
Tensor normal_like(const Tensor& like, std::int64_t copies = 1);
Symbol normal_like(const Symbol& like, std::int64_t copies = 1);

/// Undoes the repetition of normal_like().
Tensor mean_of_copies(const Tensor& x, std::int64_t copies);
Symbol mean_of_copies(const Symbol& x, std::int64_t copies);

inline Symbol mean_of_draws(const Symbol& x) { return mean_of_copies(x, x.draws()); }
/// The log of the mean over the draws of exp(x).
Symbol log_mean_exp(const Symbol& x);

/// `count` of the draws from `first`, going on from the start after the last.
Symbol draws_from(const Symbol& x, std::int64_t first, std::int64_t count);
/// The draws of `a`, and then those of `b`.
Symbol joined_draws(const Symbol& a, const Symbol& b);

}  // namespace gvi::detail
