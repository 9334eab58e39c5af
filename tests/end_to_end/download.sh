#!/usr/bin/env bash
# shellcheck source=tests/end_to_end/common.sh
source "$(dirname "$0")/common.sh"
for copy in "$root/data/uci" "$root/../shared/data/uci" ""; do [[ ! -d $copy/yacht ]] || break; done
[[ -n $copy ]] || skip "there is no local copy of the UCI sets; run experiments/download-uci.sh"
command -v curl >/dev/null || skip "curl is not installed"

GVI_UCI_URL=file://$(cd "$copy" && pwd) "$root/experiments/download-uci.sh" uci
cmp uci/protein-tertiary-structure/data/index_test_4.txt "$copy/protein-tertiary-structure/data/index_test_4.txt"
echo 1 >>uci/yacht/data/data.txt
GVI_UCI_URL=file://$PWD/uci fails 1 'yacht does not match its checksum' "$root/experiments/download-uci.sh" other yacht
[[ ! -e other/yacht ]]
