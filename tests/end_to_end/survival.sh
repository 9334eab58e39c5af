#!/usr/bin/env bash
# shellcheck source=tests/end_to_end/common.sh
source "$(dirname "$0")/common.sh"
RANDOM=1

# interrupt SIGNAL OPTION...: resumes the fit, and signals it up to 20 ms after it next saves.
interrupt() {
  touch stamp
  "$GVI" fit "${@:2}" -o resumed.gvi --checkpoint checkpoint --checkpoint-seconds 0 --resume 2>err.txt &
  until [[ checkpoint -nt stamp ]] || ! kill -0 $! 2>/dev/null; do sleep 0.002; done
  sleep "$(printf '0.%03d' $((RANDOM % 20)))"
  kill "-$1" $!
  status=0
  wait $! || status=$?
}

for model in "--family mean-field --hidden 20 --epochs 15000" "--model dgp --inducing 10 --epochs 800"; do
  read -ra options <<<"d.csv --threads 1 --loss gamma:1.25 --divergence renyi:2 $model"
  rm -f checkpoint resumed.gvi
  gvi fit "${options[@]}" -o whole.gvi
  for _ in {1..20}; do
    interrupt KILL "${options[@]}"
    [[ $status == 137 && ! -e resumed.gvi ]]
  done
  interrupt TERM "${options[@]}"
  [[ $status == 1 ]]
  grep -- --resume err.txt
  gvi fit "${options[@]}" -o resumed.gvi --checkpoint checkpoint --resume
  cmp whole.gvi resumed.gvi
done
fails 2 'its seed is 0' gvi fit "${options[@]}" --seed 1 -o resumed.gvi --checkpoint checkpoint --resume
