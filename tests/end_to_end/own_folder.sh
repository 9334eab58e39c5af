#!/usr/bin/env bash
# shellcheck source=tests/end_to_end/common.sh
source "$(dirname "$0")/common.sh"

mkdir -p home/gvi
echo mine >home/gvi/thesis
GVI_TOOLS=$PWD/home fails 1 'did not make it' "$root/run" build
[[ $(<home/gvi/thesis) == mine ]]
