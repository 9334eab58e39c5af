# What the command, the experiments and the tests share. The library needs none of it.
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)

add_library(gvi_support STATIC src/plot/plot.cpp src/plot/scale.cpp)
gvi_configure(gvi_support)
target_link_libraries(gvi_support PUBLIC spdlog::spdlog)
