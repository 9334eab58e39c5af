find_package(pybind11 2.13 CONFIG REQUIRED)
find_library(GVI_TORCH_PYTHON torch_python HINTS ${gvi_torch_folder}/lib REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp)
Python_add_library(_core MODULE WITH_SOABI ${sources})
gvi_configure(_core)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src/cli)
target_link_libraries(_core PRIVATE pybind11::headers gvi::gvi ${GVI_TORCH_PYTHON})
# It has no search path for LibTorch, which `import torch` has already loaded. CMake pads a
# search path that it may rewrite with an empty entry, which the loader reads as the current folder.
set_target_properties(_core PROPERTIES CXX_VISIBILITY_PRESET hidden BUILD_WITH_INSTALL_RPATH ON)

file(CONFIGURE OUTPUT _built.py CONTENT "VERSION = \"${PROJECT_VERSION}\"\nTORCH = \"${gvi_torch_version}\"\n")
install(TARGETS _core LIBRARY DESTINATION gvi)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_built.py DESTINATION gvi)
