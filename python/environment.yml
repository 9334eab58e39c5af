name: gvi-python
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch=2.13.0=cpu_generic*
  - libblas=*=*openblas
  - scikit-learn=1.9
  - pandas=3.0
  - pyarrow-core
  - polars
  - pytest
  - pip
  - scikit-build-core=1.1
  - pybind11
  - clangxx=22.1
  - lld=22.1
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - nlohmann_json=3.12
  - eigen=5.0
  - zlib=1.3
  - libutf8proc=2
