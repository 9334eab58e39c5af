# shellcheck shell=bash
# Scripts here run in an empty folder, with GVI naming the command.
set -Eeuo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND"' ERR
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cp "$root/data/diabetes.csv" d.csv
cp "$root/tests/fixtures/houses.csv" houses.csv

gvi() { "${GVI:?}" "$@"; }

skip() {
  echo "$*"
  exit 77
}

# fails CODE TEXT COMMAND...: the command exits with CODE and says TEXT.
fails() {
  local status=0
  "${@:3}" >out.txt 2>err.txt || status=$?
  [[ $status == "$1" ]] && grep -qF -- "$2" err.txt && return
  echo "expected exit $1 and '$2' from ${*:3}, but got $status and: $(cat err.txt)"
  return 1
}

# close A B TOLERANCE: two CSV files have the same text, and numbers within a relative tolerance.
close() {
  [[ $(wc -l <"$1") == $(wc -l <"$2") && -s $1 ]] &&
    paste -d, "$1" "$2" | awk -F, -v t="$3" '{
      for (i = 1; i <= NF / 2; i++) {
        a = $i; b = $(i + NF / 2)
        if (a != b && (a !~ /^-?[0-9]/ || (a - b) ^ 2 > t * t * (1 + a * a))) { print NR ": " a " and " b; exit 1 }
      } }'
}
