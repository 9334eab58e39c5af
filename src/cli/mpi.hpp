#pragma once

#include "gvi/train/fit.hpp"

#ifdef GVI_WITH_MPI
#include <mpi.h>
#endif

/// A Cluster over MPI. A rank that fails exits without leaving, and mpirun then stops the rest.
namespace gvi::cli {

#ifdef GVI_WITH_MPI

inline Cluster join_cluster() {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
  Cluster cluster{.sum = [](const Tensor& values) {
    MPI_Allreduce(MPI_IN_PLACE, values.data_ptr(), static_cast<int>(values.numel()),
                  values.scalar_type() == torch::kFloat32 ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM,
                  MPI_COMM_WORLD);
  }};
  MPI_Comm_rank(MPI_COMM_WORLD, &cluster.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &cluster.size);
  return cluster;
}

inline void leave_cluster() { MPI_Finalize(); }

#else

inline Cluster join_cluster() {
  throw std::invalid_argument("--distributed needs MPI, and this gvi was built without it");
}

inline void leave_cluster() {}

#endif

}  // namespace gvi::cli
