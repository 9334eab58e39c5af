# The settings that all of gvi's own targets share. Nothing here reaches a parent project.
function(gvi_configure target)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON
                        CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
  # Explicit -fPIC and -pthread let programs share the library's precompiled header.
  target_compile_options(${target} PRIVATE -fPIC -pthread -Wall -Wextra $<$<BOOL:${GVI_WERROR}>:-Werror>)
endfunction()

# Compiles Torch code against the library's precompiled header. Each translation unit has a fixed
# cost of several seconds, so sources are also joined into a few.
function(gvi_use_torch target)
  target_link_libraries(${target} PRIVATE torch)
  target_precompile_headers(${target} REUSE_FROM gvi_base_layer)
  target_compile_definitions(${target} PRIVATE GVI_VERSION="${PROJECT_VERSION}")
endfunction()

# A program sees the public headers and src/cli/, and nothing else of src/.
function(gvi_program target name)
  add_executable(${target} ${ARGN})
  gvi_configure(${target})
  gvi_use_torch(${target})
  target_link_libraries(${target} PRIVATE gvi::gvi)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src/cli)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/bin>)
endfunction()
