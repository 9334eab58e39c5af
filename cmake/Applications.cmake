# What the command, the experiments and the tests share. The library needs none of it.
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)

add_library(gvi_support STATIC src/plot/plot.cpp src/plot/scale.cpp)
gvi_configure(gvi_support)
target_link_libraries(gvi_support PUBLIC spdlog::spdlog)

option(GVI_WITH_MPI "Support --distributed if MPI is found" ON)
if(GVI_WITH_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI COMPONENTS CXX)
endif()
add_library(gvi_mpi INTERFACE)
if(GVI_WITH_MPI AND MPI_CXX_FOUND)
  target_link_libraries(gvi_mpi INTERFACE MPI::MPI_CXX)
  target_compile_definitions(gvi_mpi INTERFACE GVI_WITH_MPI)
endif()
