name: gvi-frameworks
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch=2.13.0=cpu_generic*
  - libblas=*=*openblas
  - scikit-learn=1.9
  - pytest
  - pip
  - libutf8proc=2
  - lightning
  - transformers
  - accelerate
  - peft
  - safetensors
