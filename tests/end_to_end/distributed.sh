#!/usr/bin/env bash
# shellcheck source=tests/end_to_end/common.sh
source "$(dirname "$0")/common.sh"
[[ -n ${MPIRUN:-} ]] || skip "gvi was built without MPI"
ranks() { "$root/tests/mpirun-local.sh" "$MPIRUN" 2 "$GVI" fit --distributed "$@"; }

# None of these models draws, so only rounding differs. The 59 rows with a target split as 29 and 30.
for model in "--family mean-field --dtype float64 --loss gamma:1.25" "--model dgp --layers 1 --inducing 8" \
  "--family mean-field --dtype float64 --features clip,missing,dates,levels,bins:4"; do
  read -ra options <<<"houses.csv --epochs 20 --batch-size 16 $model"
  gvi fit "${options[@]}" -o one.gvi
  ranks "${options[@]}" -o two.gvi
  gvi predict one.gvi houses.csv >one.csv
  gvi predict two.gvi houses.csv >two.csv
  close one.csv two.csv 1e-8
done

# Ranks share out a sampler's chains, and give the same file.
options=(houses.csv --family unrestricted:3 --hidden 4 --epochs 100)
gvi fit "${options[@]}" -o one.gvi
ranks "${options[@]}" -o two.gvi --checkpoint chains --checkpoint-seconds 0
cmp one.gvi two.gvi
# Each needs all the rows.
head -30 houses.csv >0.csv
head -40 houses.csv >1.csv
# shellcheck disable=SC2016 # each rank expands its own number
if "$root/tests/mpirun-local.sh" "$MPIRUN" 2 bash -c '"$0" fit --distributed "$OMPI_COMM_WORLD_RANK.csv" "$@"' \
  "$GVI" "${options[@]:1}" -o two.gvi 2>err.txt; then exit 1; fi
grep 'the ranks hold different rows' err.txt

"$root/tests/mpirun-local.sh" "$MPIRUN" 1 "$GVI" fit --distributed d.csv -o one.gvi --epochs 1 2>err.txt
grep 'warning: --distributed found only one rank' err.txt

# When one rank dies the other stops, and the run resumes.
options=(d.csv --model dgp --inducing 6 --epochs 400)
ranks "${options[@]}" -o whole.gvi
ranks "${options[@]}" -o "$PWD/resumed.gvi" --checkpoint checkpoint --checkpoint-seconds 0 &
until [[ -e checkpoint ]] || ! kill -0 $!; do sleep 0.01; done
pkill -KILL -n -f "^$GVI fit .*$PWD/resumed.gvi"
if wait $!; then exit 1; fi
[[ ! -e resumed.gvi ]]
ranks "${options[@]}" -o resumed.gvi --checkpoint checkpoint --resume
cmp whole.gvi resumed.gvi
