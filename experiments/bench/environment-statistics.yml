name: gvi-statistics
channels: [conda-forge, nodefaults]
dependencies:
  # The first three are as in python/environment.yml, so that the wheel loads.
  - python=3.12
  - pytorch=2.13.0=cpu_generic*
  - libblas=*=*openblas
  - libutf8proc=2
  - scikit-learn
  - pandas
  - pip
  - arviz>=1
  - cmdstan
  - cmdstanpy
  - gxx  # for Stan's models
  - r-lme4
  - r-survival
