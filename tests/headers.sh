#!/usr/bin/env bash
# headers.sh DEPENDENCY_PREFIX OUTPUT_DIR: each public header compiles alone.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
mkdir -p "$2"
flags=(-std=c++20 -Wall -Wextra -Werror -Iinclude -isystem "$1/include"
  -isystem "$1/include/torch/csrc/api/include")

# Nearly every header brings in piece.hpp, so it is precompiled for those that do.
"$CXX" "${flags[@]}" -fpch-instantiate-templates -c -x c++-header -include gvi/piece.hpp /dev/null \
  -o "$2/piece.pch"
find include -name '*.hpp' | while read -r header; do
  echo "#include <${header#include/}>" >"$2/alone.cpp"
  precompiled=()
  if grep -q '#include "gvi/' "$header" && [[ $header != include/gvi/data/* ]]; then
    precompiled=(-include-pch "$2/piece.pch")
  fi
  "$CXX" "${flags[@]}" "${precompiled[@]}" -fsyntax-only "$2/alone.cpp"
done
echo "package: each public header compiles alone"

# A layer cannot include one above it.
for pair in pieces:cpu/loops/loops.hpp layers:gvi/train/fit.hpp table:gvi/latent.hpp base:gvi/data/table.hpp; do
  { "$CXX" -I"$2/../fences/${pair%:*}" -Isrc "${flags[@]}" -E -x c++ - <<<"#include \"${pair#*:}\"" 2>&1 >/dev/null || true; } |
    grep "may not include" >/dev/null
done
echo "package: a wrong include does not compile"
