name: gvi-lint
channels: [conda-forge, nodefaults]
dependencies:
  - clang-tools=22.1
  - clangxx=22.1
  - shellcheck
  - ruff
  - mypy
  - python=3.12
