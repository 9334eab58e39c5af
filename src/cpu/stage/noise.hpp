#pragma once

#include <algorithm>
#include <vector>

#include "base/simd/normal.hpp"
#include "cpu/loops/loops.hpp"

/// Normal draws made a run at a time. They equal those of gvi::normal, however they are divided.
namespace gvi::fused {

/// The draws of one call of gvi::normal, which need not all be made at once.
struct NoiseSource {
  std::uint64_t seed = 0;
  std::int64_t size = 0;

  bool operator==(const NoiseSource&) const = default;
};

/// Holds a run of one source's draws.
class NoiseWindow {
 public:
  /// `count` draws from number `first`. They are good until the next call.
  const float* at(const loops::Loops& loops, const NoiseSource& source, std::int64_t first,
                  std::int64_t count) {
    constexpr std::int64_t least = 512;  // shorter runs cost more for each draw
    if (source != source_ || first < start_ || first + count > end_) {
      source_ = source;
      start_ = first / loops::normal_run * loops::normal_run;
      end_ = std::min(first + std::max(count, least), source.size);
      if (std::ssize(draws_) < end_ - start_) draws_.resize(end_ - start_);
      loops::normal(source.seed, draws_.data(), end_ - start_, loops.set, start_);
    }
    return draws_.data() + (first - start_);
  }

 private:
  NoiseSource source_;
  std::int64_t start_ = 0;
  std::int64_t end_ = 0;
  std::vector<float> draws_;
};

}  // namespace gvi::fused
