#!/usr/bin/env bash
# headers.sh DEPENDENCY_PREFIX OUTPUT_DIR: each public header compiles alone.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
mkdir -p "$2"
flags=(-std=c++20 -Wall -Wextra -Werror -Iinclude -isystem "$1/include"
  -isystem "$1/include/torch/csrc/api/include")

# Nearly every header brings in piece.hpp, so it is precompiled for those that do.
"$CXX" "${flags[@]}" -c -x c++-header -include gvi/piece.hpp /dev/null -o "$2/piece.pch"
find include -name '*.hpp' | while read -r header; do
  echo "#include <${header#include/}>" >"$2/alone.cpp"
  precompiled=()
  if grep -q '#include "gvi/' "$header" && [[ $header != include/gvi/data/* ]]; then
    precompiled=(-include-pch "$2/piece.pch")
  fi
  "$CXX" "${flags[@]}" "${precompiled[@]}" -fsyntax-only "$2/alone.cpp"
done
echo "package: each public header compiles alone"
