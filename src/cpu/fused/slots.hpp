#pragma once

#include <cstdint>
#include <functional>

/// Divides work among LibTorch's threads, in parts that do not depend on timing.
namespace gvi::fused {

/// One thread's run of the items from `first` up to `end`.
struct Slot {
  std::int64_t index;
  std::int64_t first;
  std::int64_t end;

  std::int64_t count() const { return end - first; }
};

/// One slot for each of LibTorch's threads, as far as each gets `least` items. Only one if BLAS
/// runs threads of its own.
std::int64_t slots_for(std::int64_t items, std::int64_t least = 1);

/// Runs `work` on each slot side by side, below autograd. The runs depend only on the two counts,
/// so sums over slots come out the same every time.
void over_slots(std::int64_t items, std::int64_t slots,
                const std::function<void(const Slot&)>& work);

/// Runs task(0) to task(count - 1), each on whichever thread is free. No two may write one place.
void over_tasks(std::int64_t count, const std::function<void(std::int64_t)>& task);

}  // namespace gvi::fused
