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
if(GVI_WITH_MPI AND MPI_CXX_FOUND)
  add_library(gvi_mpi MODULE src/mpi/plugin.cpp)
  gvi_configure(gvi_mpi)
  target_link_libraries(gvi_mpi PRIVATE MPI::MPI_CXX)
  set_target_properties(gvi_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                        INSTALL_RPATH_USE_LINK_PATH ON)
endif()

# Lets a program open that module, from the build tree or an installation.
function(gvi_use_mpi target)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  if(TARGET gvi_mpi)
    add_dependencies(${target} gvi_mpi)
    set_target_properties(${target} PROPERTIES BUILD_RPATH ${PROJECT_BINARY_DIR}/lib
                          INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
  endif()
endfunction()
