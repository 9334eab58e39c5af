#pragma once

#include <algorithm>
#include <climits>
#include <cstdint>

/// MPI's libraries can take longer to load than a fit takes, so they sit behind a module that only
/// `--distributed` opens.
struct GviMpi {
  /// Returns the rank among those on this machine.
  int (*join)(int* rank, int* size);
  /// Sums, in place and over ranks, `count` floats or doubles of `width` bytes.
  void (*sum)(void* values, std::int64_t count, std::int64_t width);
  void (*leave)();
};

extern "C" const GviMpi gvi_mpi;

/// MPI counts in an `int`. This calls `use(first, count)` for runs of `total` values that fit one.
template <class Use>
void in_mpi_pieces(std::int64_t total, const Use& use) {
  for (std::int64_t first = 0; first < total; first += INT_MAX)
    use(first, static_cast<int>(std::min<std::int64_t>(total - first, INT_MAX)));
}
