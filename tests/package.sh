#!/usr/bin/env bash
# package.sh BUILD_DIR DEPENDENCY_PREFIX: uses gvi from a project outside the checkout, in three ways.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$1 dependencies=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$root/tests/consumer" .

# consume NAME GVI_PREFIX CMAKE_ARGUMENT...
consume() {
  {
    cmake -S consumer -B "$1" -G Ninja -DCMAKE_PREFIX_PATH="$2;$dependencies" "${@:3}" &&
      cmake --build "$1" --parallel "$(getconf _NPROCESSORS_ONLN)" && "$1/consumer" && "$1/reader"
  } >log 2>&1 || {
    cat log
    exit 1
  }
  echo "package: $1 builds and trains"
}

cmake --install "$build" --prefix installed >/dev/null
mv installed moved
consume moved-prefix "$work/moved" -DFIND_TORCH=never
env -i moved/bin/gvi fit "$root/data/diabetes.csv" -o model.gvi --quiet
echo "package: the installed command fits a table"
if [[ -e $build/lib/libgvi_mpi.so ]]; then
  "$root/tests/mpirun-local.sh" "$dependencies/bin/mpirun" 2 moved/bin/gvi fit "$root/data/diabetes.csv" \
    -o model.gvi --epochs 2 --distributed --quiet
  echo "package: the installed command finds its MPI module"
fi

cpack --config "$build/CPackConfig.cmake" -B archive >/dev/null
tar -xzf archive/gvi-*.tar.gz
consume cpack-archive "$(echo "$work"/gvi-*)" -DFIND_TORCH=after

# The working tree as it stands, as a repository of its own.
git init -q -b main upstream
(cd "$root" && tar -c CMakeLists.txt cmake include models src) | tar -x -C upstream
git -C upstream add .
git -C upstream -c user.name=test -c user.email=test@example.invalid commit -qm snapshot
consume fetch-content "" -DFIND_TORCH=before -DGVI_GIT="file://$work/upstream" -DCMAKE_UNITY_BUILD=ON \
  -DCMAKE_UNITY_BUILD_BATCH_SIZE=32 -DCMAKE_DISABLE_FIND_PACKAGE_{spdlog,CLI11,Catch2,indicators}=ON
