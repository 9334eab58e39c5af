#pragma once

#include "cpu/loops/weights.hpp"

/// The vector form of VariationalAdam's rule.
namespace gvi::loops::GVI_ISA {

inline bool all_finite(std::int64_t size, const float* values) {
  Ints bad{};
  each_vector(size, [&](std::int64_t i, std::int64_t n) {
    bad |= !(abs(load(values + i, n)) < __builtin_inff());
  });
  return sum(__builtin_convertvector(bad, Vec)) == 0;
}

inline void weight_coordinates(const WeightRun& run, float data_share, float* shift,
                               float* log_ratio) {
  const WeightRun w = run;
  const float per_sd = __builtin_sqrtf(w.prior_precision);
  each_vector(w.size, [=](std::int64_t i, std::int64_t n) {
    store(shift + i, (load(w.mean + i, n) - load(w.prior_mean + i, n)) * per_sd, n);
    store(log_ratio + i,
          -0.5F * log(1.0F + load(w.curvature + i, n) * (data_share / w.prior_precision)), n);
  });
}

inline WeightSums update_weights(const WeightUpdate& update, const WeightRun& run) {
  [[maybe_unused]] const FlushSubnormals flush;
  const WeightUpdate u = update;
  const WeightRun w = run;
  const auto rate = static_cast<float>(u.adam.rate);
  const auto epsilon = static_cast<float>(u.adam.epsilon);
  const auto beta1 = static_cast<float>(u.adam.beta1);
  const auto beta2 = static_cast<float>(u.adam.beta2);
  const float prior_share = 1 / u.data_share;
  const float per_sd = __builtin_sqrtf(w.prior_precision);
  const float unclip = 1 / u.clipping;
  const float noise_limit =
      WeightUpdate::most_noise * prior_share / __builtin_sqrtf(u.pace / 2 + 1e-30F);
  const float bound = WeightUpdate::most_square * prior_share / u.batch_size;
  const float most_usual = bound < noise_limit * noise_limit ? bound : __builtin_inff();
  Vec pinned{};
  Vec changes{};
  Vec squares{};
  for (std::int64_t i = 0; i < w.size; i += lanes) {
    const std::int64_t n = w.size - i;
    Vec mean = load(w.mean + i, n);
    Vec curvature = load(w.curvature + i, n);
    if (w.gradient != nullptr) {
      const Vec precision = u.data_share * curvature + w.prior_precision;
      const Vec variance = reciprocal(precision);
      Vec pull = (mean - load(w.prior_mean + i, n)) * w.prior_precision;
      Vec widening = w.prior_precision * variance - 1.0F;
      Vec give = all(1);
      if (w.d_shift != nullptr) {
        pull = load(w.d_shift + i, n) * per_sd;
        widening = load(w.d_log_ratio + i, n);
        const Vec stiffness =
            (load(w.wider_d_log_ratio + i, n) - widening) * (0.5F / WeightRun::nudge) - widening;
        const Vec least = 0.5F * abs(widening) + 1e-12F;
        give = reciprocal(stiffness > least ? stiffness : least);
      }
      const Vec g = load(w.gradient + i, n) + (u.clipping * prior_share) * pull;
      const Vec earlier = load(w.first + i, n);
      const Vec surprise = (g - earlier) * unclip;
      const Vec change = surprise * (load(w.value + i, n) - mean);
      const Vec first = beta1 * earlier + (1 - beta1) * g;
      const Vec second = beta2 * load(w.second + i, n) + (1 - beta2) * g * g;
      store(w.first + i, first, n);
      store(w.second + i, second, n);
      mean = u.decay * mean - rate * first * reciprocal(sqrt(second) + epsilon);
      store(w.mean + i, mean, n);

      const Vec square = surprise * surprise * variance;
      const Vec usual =
          at_most(second * (u.square_factor * unclip * unclip) * variance, most_usual);
      const Vec trust = at_most(noise_limit * inverse_sqrt(usual * give * give + 1e-37F), 1);
      const Vec growth = u.pace * trust * (u.data_share * change + widening) +
                         u.square_pace * (1.0F - trust) *
                             (u.data_share * u.squares_to_curvature * square + widening);
      const Vec x = at_least(at_most(growth * give, 1), -1);
      curvature =
          at_most(at_least(curvature + precision * prior_share * x * (1.0F + 0.5F * x), 0), 1e15F);
      store(w.curvature + i, curvature, n);
      changes += change;
      squares += square;
    }
    const Vec sd = inverse_sqrt(u.next_data_share * curvature + w.prior_precision);
    pinned += u.next_data_share * curvature * sd * sd;
    store(w.value + i, w.noise != nullptr ? mean + sd * load(w.noise + i, n) : mean, n);
  }
  return {.pinned = sum(pinned), .change = sum(changes), .squares = sum(squares)};
}

}  // namespace gvi::loops::GVI_ISA
