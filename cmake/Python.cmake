# Makes the target `torch` from the PyTorch of the Python that is building. Torch's own CMake files
# would ask for a CUDA toolkit if that is a CUDA build, and gvi compiles no CUDA.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# -E sees past pip's isolated build environment, to the packages that the user has installed.
execute_process(
  COMMAND ${Python_EXECUTABLE} -E -c
          "import sys, torch; print(torch.__version__, torch.__path__[0], sys.prefix, int(torch.compiled_with_cxx11_abi()), sep=';')"
  OUTPUT_VARIABLE found ERROR_VARIABLE error RESULT_VARIABLE status OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "gvi is built against your own PyTorch, but ${Python_EXECUTABLE} cannot import it. "
                      "Install PyTorch first. If you have, give the installer --no-build-isolation.\n${error}")
endif()
list(POP_FRONT found gvi_torch_version gvi_torch_folder python_prefix cxx11_abi)
if(gvi_torch_version VERSION_LESS 2.5)
  message(FATAL_ERROR "gvi needs PyTorch 2.5 or later, but found ${gvi_torch_version}")
endif()
list(APPEND CMAKE_PREFIX_PATH ${python_prefix})

# A wheel keeps its headers and libraries in the package, and conda in the environment.
set(places HINTS ${gvi_torch_folder} ${python_prefix} NO_DEFAULT_PATH REQUIRED NO_CACHE)
find_path(torch_headers torch/csrc/api/include/torch/torch.h PATH_SUFFIXES include ${places})
add_library(torch INTERFACE IMPORTED)
target_include_directories(torch INTERFACE ${torch_headers} ${torch_headers}/torch/csrc/api/include)
target_compile_options(torch INTERFACE -D_GLIBCXX_USE_CXX11_ABI=${cxx11_abi})
foreach(name torch_cpu c10)
  find_library(${name}_library ${name} PATH_SUFFIXES lib ${places})
  target_link_libraries(torch INTERFACE ${${name}_library})
endforeach()
