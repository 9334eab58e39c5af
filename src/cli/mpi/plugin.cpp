#include "mpi/plugin.hpp"

#include <mpi.h>

namespace {

int join(int* rank, int* size) {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, rank);
  MPI_Comm_size(MPI_COMM_WORLD, size);
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  int local_rank = 0;
  MPI_Comm_rank(machine, &local_rank);
  MPI_Comm_free(&machine);
  return local_rank;
}

void sum(void* values, std::int64_t count, std::int64_t width) {
  in_mpi_pieces(count, [&](std::int64_t first, int size) {
    MPI_Allreduce(MPI_IN_PLACE, static_cast<char*>(values) + (first * width), size,
                  width == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  });
}

void leave() { MPI_Finalize(); }

}  // namespace

const GviMpi gvi_mpi{.join = join, .sum = sum, .leave = leave};
