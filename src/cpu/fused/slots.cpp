#include "cpu/fused/slots.hpp"
#include "base/numerics.hpp"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <dlfcn.h>
#include <torch/types.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

namespace gvi::fused {

namespace {

/// OpenBLAS built on pthreads has a pool of its own, which must not be entered from OpenMP's.
bool blas_has_own_threads() {
  static const auto parallel =
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "openblas_get_parallel"));
  static const auto threads =
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "openblas_get_num_threads"));
  return parallel != nullptr && threads != nullptr && parallel() == 1 && threads() > 1;
}

}  // namespace

std::int64_t slots_for(std::int64_t items, std::int64_t least) {
  if (blas_has_own_threads()) return 1;
  return std::clamp<std::int64_t>(items / least, 1, at::get_num_threads());
}

// at::parallel_for is inline, and serial unless its caller is compiled with OpenMP, which could put
// a second runtime beside LibTorch's. An iterator's loop runs on LibTorch's own threads.
void over_slots(std::int64_t items, std::int64_t slots,
                const std::function<void(const Slot&)>& work) {
  const auto run = [&](std::int64_t index) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const detail::FullPrecision full;
    work({.index = index, .first = items * index / slots, .end = items * (index + 1) / slots});
  };
  if (slots == 1) return run(0);
  const at::Tensor indices = at::arange(slots, torch::kLong);
  at::TensorIteratorConfig().add_input(indices).build().for_each(
      [&](char** data, const std::int64_t* strides, std::int64_t count,
          std::int64_t /*always_one*/) {
        for (std::int64_t i = 0; i < count; ++i) {
          std::int64_t index = 0;
          std::memcpy(&index, data[0] + i * strides[0], sizeof index);
          run(index);
        }
      },
      /*grain_size=*/1);
}

// Each thread starts on a run of its own, so that a backward pass finds the forward pass's
// results in its own cache, and then helps the others.
void over_tasks(std::int64_t count, const std::function<void(std::int64_t)>& task) {
  const std::int64_t slots = slots_for(count);
  std::vector<std::atomic<std::int64_t>> taken(slots);
  over_slots(slots, slots, [&](const Slot& slot) {
    for (std::int64_t turn = 0; turn < slots; ++turn) {
      const std::int64_t run = (slot.index + turn) % slots;
      const std::int64_t first = count * run / slots;
      const std::int64_t end = count * (run + 1) / slots;
      for (std::int64_t i = first + taken[run]++; i < end; i = first + taken[run]++) task(i);
    }
  });
}

}  // namespace gvi::fused
