find_package(indicators REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp report/*.cpp)
gvi_program(gvi_cli gvi ${sources})
gvi_use_mpi(gvi_cli)
set_target_properties(gvi_cli PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(gvi_cli PRIVATE gvi_support CLI11::CLI11 indicators::indicators
                      nlohmann_json::nlohmann_json)
