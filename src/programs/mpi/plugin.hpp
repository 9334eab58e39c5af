#pragma once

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
