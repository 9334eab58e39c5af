find_package(Catch2 3 REQUIRED)
find_package(rapidcheck REQUIRED)

# The table reader's tests need no Torch.
file(GLOB table_tests CONFIGURE_DEPENDS data/*.cpp)
add_library(gvi_table_tests OBJECT ${table_tests})
gvi_configure(gvi_table_tests)
target_include_directories(gvi_table_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gvi_table_tests PRIVATE gvi::table Catch2::Catch2 rapidcheck ZLIB::ZLIB nlohmann_json::nlohmann_json)

# The fast path's tests are linked twice: with the library, and with sanitized vector loops.
file(GLOB cpu_tests CONFIGURE_DEPENDS cpu/*.cpp)
add_library(gvi_cpu_tests OBJECT seeding.cpp ${cpu_tests})
gvi_configure(gvi_cpu_tests)
gvi_use_torch(gvi_cpu_tests)
target_include_directories(gvi_cpu_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gvi_cpu_tests PUBLIC gvi::gvi Catch2::Catch2WithMain)
target_compile_definitions(gvi_cpu_tests PRIVATE GVI_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
set(sanitized_loops)
gvi_loops(gvi_sanitized sanitized_loops ${sanitizers} -O1)
add_executable(gvi_sanitized_tests EXCLUDE_FROM_ALL ${sanitized_loops})
target_link_libraries(gvi_sanitized_tests PRIVATE gvi_cpu_tests)
target_link_options(gvi_sanitized_tests PRIVATE ${sanitizers})
set_target_properties(gvi_sanitized_tests PROPERTIES OUTPUT_NAME gvi-sanitized-tests
                      RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/bin>)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/(data|cpu)/[^/]*$")
if(Torch_VERSION VERSION_LESS 2.13)  # the stand-in device is written to LibTorch 2.13's hooks
  list(FILTER sources EXCLUDE REGEX "/tests/device/device_test.cpp$")
else()
  list(APPEND sources device/host_device.cpp)
endif()
gvi_program(gvi_tests gvi-tests ${sources}
            $<TARGET_OBJECTS:gvi_table_tests> $<TARGET_OBJECTS:gvi_cpu_tests>)
target_include_directories(gvi_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/models
                           ${PROJECT_SOURCE_DIR}/experiments)
target_link_libraries(gvi_tests PRIVATE Catch2::Catch2WithMain rapidcheck nlohmann_json::nlohmann_json)
target_compile_definitions(gvi_tests PRIVATE GVI_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           GVI_MPIRUN="$<$<TARGET_EXISTS:gvi_mpi>:${MPIEXEC_EXECUTABLE}>")
if(TARGET gvi_cli)
  add_dependencies(gvi_tests gvi_cli)
  target_compile_definitions(gvi_tests PRIVATE GVI_COMMAND="$<TARGET_FILE:gvi_cli>")
else()
  target_compile_definitions(gvi_tests PRIVATE GVI_COMMAND="")
endif()
target_compile_options(gvi_table_tests PRIVATE -O0)
add_test(NAME gvi COMMAND gvi_tests)

# Other builds link these. Compiling them here keeps them under the same warnings and clang-tidy.
add_library(gvi_standalone OBJECT fuzz/model_fuzzer.cpp fuzz/table_fuzzer.cpp consumer/main.cpp
            consumer/reader.cpp consumer/trainer.cpp)
gvi_configure(gvi_standalone)
gvi_use_torch(gvi_standalone)
set_target_properties(gvi_standalone PROPERTIES UNITY_BUILD OFF)
target_include_directories(gvi_standalone PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/models)
target_link_libraries(gvi_standalone PRIVATE gvi::gvi nlohmann_json::nlohmann_json)

gvi_program(gvi_python_loop gvi-python-loop python/loop.cpp)
