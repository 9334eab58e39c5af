#pragma once

#include <dlfcn.h>

#include "gvi/train/fit.hpp"
#include "mpi/plugin.hpp"

/// A Cluster over MPI. A rank that fails exits without leaving, and mpirun then stops the rest.
namespace gvi::cli {

inline const GviMpi& mpi() {
  static const GviMpi* const calls = [] {
    // MPI's own plug-ins look for its symbols in the global scope.
    void* library = dlopen("libgvi_mpi.so", RTLD_NOW | RTLD_GLOBAL);
    const void* found = library != nullptr ? dlsym(library, "gvi_mpi") : nullptr;
    if (found != nullptr) return static_cast<const GviMpi*>(found);
    throw std::invalid_argument(
        std::string("--distributed needs MPI, and a gvi that was built with it: ") + dlerror());
  }();
  return *calls;
}

/// `local_rank`, if not null, gets this rank's number among those on its machine.
inline Cluster join_cluster(int* local_rank = nullptr) {
  Cluster cluster{.sum = [](const Tensor& values) {
    mpi().sum(values.data_ptr(), values.numel(), values.element_size());
  }};
  const int local = mpi().join(&cluster.rank, &cluster.size);
  if (local_rank != nullptr) *local_rank = local;
  return cluster;
}

inline void leave_cluster() { mpi().leave(); }

}  // namespace gvi::cli
