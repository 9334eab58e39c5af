# A parent project may have found these already.
if(NOT TARGET torch)
  find_package(Torch REQUIRED)
  if(Torch_VERSION VERSION_LESS 2.5)
    message(FATAL_ERROR "gvi needs LibTorch 2.5 or later, but found ${Torch_VERSION}")
  endif()
endif()
find_package(ZLIB REQUIRED)
list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
find_package(Utf8proc REQUIRED)
# An environment's GNU libiconv has a header that hides the C library's, so it must be the one linked.
if(EXISTS ${Utf8proc_INCLUDE_DIR}/libcharset.h)
  set(Iconv_IS_BUILT_IN FALSE)
endif()
find_package(Iconv REQUIRED)
set(gvi_text_libraries Iconv::Iconv Utf8proc::Utf8proc ZLIB::ZLIB)

if(NOT TARGET nlohmann_json::nlohmann_json)
  include(FetchContent)
  FetchContent_Declare(nlohmann_json
    GIT_REPOSITORY https://github.com/nlohmann/json.git GIT_TAG v3.12.0 GIT_SHALLOW ON
    FIND_PACKAGE_ARGS 3.11)
  FetchContent_MakeAvailable(nlohmann_json)
endif()

# Only one source file reads Eigen's headers, for a sparse Cholesky factor.
find_path(GVI_EIGEN_DIR Eigen/SparseCholesky PATH_SUFFIXES eigen3)
if(NOT GVI_EIGEN_DIR)
  include(FetchContent)
  FetchContent_Declare(eigen
    GIT_REPOSITORY https://gitlab.com/libeigen/eigen.git GIT_TAG 5.0.1 GIT_SHALLOW ON SOURCE_SUBDIR Eigen)
  FetchContent_MakeAvailable(eigen)
  set(GVI_EIGEN_DIR ${eigen_SOURCE_DIR})
endif()
