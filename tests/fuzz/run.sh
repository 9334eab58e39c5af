#!/usr/bin/env bash
# run.sh WORK_DIR [SECONDS]: fuzzes the table reader and the formula parser, and beside them the model
# file, under the address and undefined-behaviour sanitizers. Build the library first. Findings are left in WORK_DIR.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
seconds=${2:-600}
prefix=$(dirname "$(dirname "$CXX")")
mkdir -p "$1"/{table,model}
cd "$1"
flags=(-std=c++20 -O1 -gline-tables-only "-fsanitize=fuzzer,address,undefined" -fno-sanitize-recover=all
  -I"$root"/{include,src,models} -isystem "$prefix/include/torch/csrc/api/include" '-DGVI_VERSION="fuzz"')

# compile NAME SOURCE...: the sources as one instrumented object.
compile() {
  printf '#include "%s"\n' "${@:2}" >"$1.cpp"
  ccache "$CXX" "${flags[@]}" -c "$1.cpp" -o "$1.o"
}
# The code that reads a file is instrumented; the rest comes from the ordinary library.
compile readers "$root"/src/table/*/*.cpp "$root"/models/formula/{syntax,terms}.cpp &
compile loader "$root"/models/{catalogue,file,formula,model,prepare}/*.cpp "$root/tests/fuzz/model_fuzzer.cpp"
wait $!
"$CXX" "${flags[@]}" "$root/tests/fuzz/table_fuzzer.cpp" readers.o -liconv -lutf8proc -lz -o table-fuzzer
"$CXX" "${flags[@]}" -fuse-ld=lld -Wl,--allow-multiple-definition loader.o readers.o \
  "$root/build/libgvi.a" -liconv -lutf8proc -lz -ltorch_cpu -lc10 -o model-fuzzer

for file in "$root"/tests/fixtures/v*/*.gvi; do
  cp "$file" "model/$(basename "$(dirname "$file")")-$(basename "$file")"
done
(printf '\0' && head -n 8 "$root/tests/fixtures/houses.csv") >table/houses
printf '\0y ~ (a + b)^2 + s(x, k = 5) + offset(log(n)) + (1 + x || g/h) - 1' >table/formula
printf '\0;size;1.5;;3\nday;2024-01-31;13/02/2024;NA\nkind;a;B;a\n' >table/columns
./table-fuzzer table -max_len=1024 -max_total_time="$seconds" >table.log 2>&1 &
# LibTorch is not instrumented, and keeps some memory until exit.
ASAN_OPTIONS=detect_leaks=0:detect_container_overflow=0 ./model-fuzzer model -max_len=40000 -max_total_time="$seconds" >model.log 2>&1 || status=$?
wait $! || status=$?
tail -n 2 table.log model.log
exit "${status:-0}"
