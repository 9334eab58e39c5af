#!/usr/bin/env bash
# headers.sh DEPENDENCY_PREFIX OUTPUT_DIR: each public header compiles alone.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
mkdir -p "$2"
find include -name '*.hpp' | while read -r header; do
  stub=$2/${header//\//_}.cpp
  echo "#include <${header#include/}>" >"$stub"
  printf '%s\0' -c "$stub" -o "$stub.o"
done | xargs -0 -n 4 -P "$(getconf _NPROCESSORS_ONLN)" ccache "$CXX" -std=c++20 -Wall -Wextra -Werror \
  -Iinclude -isystem "$1/include" -isystem "$1/include/torch/csrc/api/include"
echo "package: each public header compiles alone"
