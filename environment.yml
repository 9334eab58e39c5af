name: gvi
channels: [conda-forge, nodefaults]
dependencies:
  - libtorch=2.13.0=cpu_generic*
  - libblas=*=*openblas
  # Clang reuses a precompiled torch.h about three times as fast as GCC does.
  - clangxx=22.1
  - lld=22.1
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - catch2=3.16
  - rapidcheck=2023.4.13
  - spdlog=1.17
  - cli11=2.7
  - nlohmann_json=3.12
  - indicators=2.3
  - openmpi=5.0
  - eigen=5.0
  - zlib=1.3
  - libutf8proc=2
