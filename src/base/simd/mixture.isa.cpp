#include "base/simd/mixture.hpp"
#include "base/simd/vector.hpp"

namespace gvi::loops::GVI_ISA {

/// Up to `count` doubles less their centres, as floats. The spare lanes repeat the last.
inline Vec narrowed(const double* from, std::int64_t count, const double (&centre)[lanes]) {
  Vec v;
  if (count >= lanes) {
    for (int i = 0; i < lanes; ++i) v[i] = static_cast<float>(from[i] - centre[i]);
  } else {
    for (int i = 0; i < lanes; ++i)
      v[i] =
          static_cast<float>(from[i < count ? i : count - 1] - centre[i < count ? i : count - 1]);
  }
  return v;
}

/// The t at which the Gaussians in `scratch` hold this much mass below it. It takes Newton's steps
/// on the log of that mass, and falls back on bisection. A lane that is done stays as it is.
inline Vec lower_quantile(const float* scratch, std::int64_t terms, float wanted, Vec low, Vec high,
                          Vec t, Vec& slope) {
  Ints done{};
  for (int round = 0; round < 60; ++round) {
    Vec mass{};
    Vec density{};
    for (const float* term = scratch; term < scratch + 3 * terms * lanes;
         term += std::int64_t{3} * lanes) {
      const Vec weight = load(term);
      const Vec steepness = load(term + lanes);
      const Vec u = (load(term + std::int64_t{2} * lanes) - t) * steepness;
      mass += weight * erfc(u);
      density += weight * steepness * exp(-at_most(u * u, 60.0F));
    }
    mass = at_least(0.5F * mass, 1e-30F);
    const Vec gap = log(mass / wanted);
    high = gap >= 0.0F ? t : high;
    low = gap >= 0.0F ? low : t;
    const Vec next = t - gap * mass / (0.564189584F * density + 1e-30F);
    const Ints inside = (next >= low) & (next <= high);
    const Vec moved = inside ? next : 0.5F * (low + high);
    const Ints ends = (inside & (abs(gap) < 1e-4F)) | (moved == t);
    t = done ? t : moved;
    slope = done ? slope : 0.564189584F * density;
    done |= ends;
    if (sum(done ? Vec{} : all(1)) == 0) break;
  }
  return t;
}

// An upper quantile is a lower one of the mirrored mixture, where a small mass keeps its digits.
inline void mixture_quantile(const MixtureQuantile job) {
  [[maybe_unused]] const FlushSubnormals flush;
  const float sign = job.level > 0.5 ? -1 : 1;
  const auto z = static_cast<float>(sign * job.z);
  const auto draws = static_cast<float>(job.draws);
  const double none[lanes] = {};
  for (std::int64_t first = 0; first < job.cells; first += lanes) {
    const std::int64_t count = job.cells - first;
    double centre[lanes] = {};
    for (int i = 0; i < lanes && i < count; ++i) centre[i] = job.parts[0].mean[first + i];
    Vec low = all(__builtin_inff());
    Vec high = -low;
    Vec start{};
    float* term = job.scratch;
    for (const NormalPart* part = job.parts; part < job.parts + job.count; ++part) {
      for (std::int64_t at = first; at < job.draws * job.cells; at += job.cells) {
        const Vec weight = exp(at_least(narrowed(part->log_weight + at, count, none), -40.0F));
        const Vec mean = sign * narrowed(part->mean + at, count, centre);
        const Vec sd = narrowed(part->sd + at, count, none);
        const Vec own = mean + z * sd;
        low = own < low ? own : low;
        high = own > high ? own : high;
        start += weight * own;
        store(term, weight);
        store(term + lanes, 0.707106781F / sd);
        store(term + std::int64_t{2} * lanes, mean);
        term += std::int64_t{3} * lanes;
      }
    }
    const auto level = static_cast<float>(sign > 0 ? job.level : 1 - job.level);
    Vec slope{};
    const Vec t = lower_quantile(job.scratch, job.count * job.draws, level * draws, low, high,
                                 start / draws, slope);
    for (int i = 0; i < lanes && i < count; ++i) {
      job.out[first + i] = centre[i] + sign * t[i];
      job.density[first + i] = slope[i] / draws;
    }
  }
}

}  // namespace gvi::loops::GVI_ISA

template <>
void gvi::loops::mixture_quantile_loop<gvi::loops::InstructionSet::GVI_ISA>(
    const MixtureQuantile& job) {
  GVI_ISA::mixture_quantile(job);
}
