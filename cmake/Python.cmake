# Points find_package(Torch) at the LibTorch inside the PyTorch of the Python that is building.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# -E sees past pip's isolated build environment, to the packages that the user has installed.
execute_process(
  COMMAND ${Python_EXECUTABLE} -E -c
          "import torch; print(torch.__version__, torch.utils.cmake_prefix_path, torch.__path__[0], sep=';')"
  OUTPUT_VARIABLE found ERROR_VARIABLE error RESULT_VARIABLE status OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "gvi is built against your own PyTorch, but ${Python_EXECUTABLE} cannot import it. "
                      "Install PyTorch first. If you have, give the installer --no-build-isolation.\n${error}")
endif()
list(POP_FRONT found gvi_torch_version torch_prefix gvi_torch_folder)
list(PREPEND CMAKE_PREFIX_PATH ${torch_prefix})
