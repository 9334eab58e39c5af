# What the command, the experiments and the tests share. The library needs none of it.
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)

add_library(gvi_support STATIC src/cli/plot/plot.cpp src/cli/plot/scale.cpp)
gvi_configure(gvi_support)
target_include_directories(gvi_support PRIVATE src/cli)
target_compile_options(gvi_support PRIVATE $<TARGET_PROPERTY:torch,INTERFACE_COMPILE_OPTIONS>)
target_link_libraries(gvi_support PUBLIC spdlog::spdlog)

# Gives an installed target one search path in both trees. CMake would otherwise pad the build tree's
# with an empty entry, which loads libraries from the working directory.
function(gvi_fix_rpath target)
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${ARGN})
endfunction()

option(GVI_WITH_MPI "Support --distributed if MPI is found" ON)
if(GVI_WITH_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI COMPONENTS CXX)
endif()
if(GVI_WITH_MPI AND MPI_CXX_FOUND)
  add_library(gvi_mpi MODULE src/cli/mpi/plugin.cpp)
  gvi_configure(gvi_mpi)
  target_include_directories(gvi_mpi PRIVATE src/cli)
  target_link_libraries(gvi_mpi PRIVATE MPI::MPI_CXX)
  set_target_properties(gvi_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/lib>)
  gvi_fix_rpath(gvi_mpi)
endif()

# Lets a program open that module, from the build tree or an installation.
function(gvi_use_mpi target)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set(origin $ORIGIN)
  if(APPLE)
    set(origin @loader_path)
  endif()
  gvi_fix_rpath(${target} ${origin}/../lib ${origin}/${bin_to_lib} $<TARGET_FILE_DIR:torch>
                $<TARGET_FILE_DIR:spdlog::spdlog>)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  if(TARGET gvi_mpi)
    add_dependencies(${target} gvi_mpi)
  endif()
endfunction()
