#!/usr/bin/env bash
# experiments/reproduce.sh [NAME...] [--quick | --full] [--data-dir DIR] [--out DIR] [--shard I/N]
#
# Builds and runs the paper's experiments. Set GVI_NO_BUILD=1 in a cluster's job array, after one build.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
[[ -n ${GVI_NO_BUILD:-} ]] || "$root/run" build gvi_paper
[[ " $* " == *" --data-dir"* ]] || set -- "$@" --data-dir "$root/data/uci"
exec "$root/build/bin/gvi-paper" "$@"
