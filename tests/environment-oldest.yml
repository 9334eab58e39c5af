name: gvi-oldest
channels: [conda-forge, nodefaults]
dependencies:
  - libtorch=2.5.1=cpu_generic*
  - libblas=*=*openblas
  - gxx=13
  - cmake
  - ninja
  - ccache
  - catch2=3
  - rapidcheck
  - spdlog
  - cli11
  - nlohmann_json
  - indicators
  - eigen=3.4
  - zlib=1.3
  - libutf8proc=2
