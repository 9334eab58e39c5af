#!/usr/bin/env bash
# shellcheck source=tests/end_to_end/common.sh
source "$(dirname "$0")/common.sh"
setting() { gvi inspect "$1" --json | tr -d ' \n' | grep -qF -- "$2"; }

# Config files as people write them. None is ever overwritten.
printf '\xef\xbb\xbf[fit]\nheader = false\nepochs = 3\n[tune]\nepochs = 4\n' >fit.toml
printf '1,2,3\n4,5,6\n7,8,10\n' >plain.csv
gvi fit plain.csv -o m.gvi --config fit.toml
setting m.gvi '"epochs":3'
printf 'header = true\nepochs = 1\n' >fit.toml
gvi fit plain.csv -o m.gvi --config fit.toml 2>&1 | grep 'read 2 rows'
fails 2 'would overwrite' gvi fit d.csv -o fit.toml --config fit.toml

# Names with commas, exact keys and distinct output names.
printf 'phone,mean,"price, usd"\n+44 20 7946,1,2\n+44 20 7947,2,4\n+44 20 7948,3,7\n' >keys.csv
gvi fit keys.csv -o m.gvi --target 'price, usd' --ignore phone --epochs 1 --encoding utf8
gvi predict m.gvi keys.csv --keep phone,mean --exact-text >p.csv
[[ $(head -n 1 p.csv) == phone,input_mean,mean,* && $(sed -n 2p p.csv) == '+44 20 7946,1,'* ]]

# Options that make no sense.
fails 2 'checkpoint' gvi fit d.csv -o m.gvi --checkpoint c --checkpoint-seconds nan
fails 2 'cpu:banana' gvi fit d.csv -o m.gvi --device cpu:banana

# Escape codes are shown as text.
printf 'x,y\n1,\033[31mred\n2,blue\n3,\033[31mred\n4,blue\n' >escapes.csv
gvi fit escapes.csv -o m.gvi --epochs 1
if gvi inspect m.gvi | grep $'\033'; then exit 1; fi

# Notices about columns with like names are all shown.
awk 'BEGIN { print "x0,x1,x2,x3,y"; for (i = 0; i < 30; i++) print i "," i % 7 "," i % 5 "," i % 3 "," i }' >like.csv
gvi fit like.csv -o m.gvi --epochs 1
printf 'x0,x1,x2,x3\n1e4,1e4,1e4,1e4\n' | gvi predict m.gvi - 2>err.txt
[[ $(grep -c 'far outside' err.txt) == 4 ]]

# An interrupted prediction leaves no file.
mkfifo slow.csv
mkdir results
"$GVI" predict m.gvi slow.csv -o results/p.csv &
exec 3>slow.csv
[[ -n $(ls -A results) ]]
kill -TERM $!
if wait $!; then exit 1; fi
exec 3>&-
[[ -z $(ls -A results) ]]

# An update keeps the objective, but for what is given.
gvi fit d.csv -o first.gvi --model dgp --inducing 5 --loss gamma:1.25 --divergence renyi:2 --noise 50 --epochs 1
gvi fit d.csv -o next.gvi --prior-from first.gvi --kernel rbf --epochs 1
for kept in '"loss":"gamma:1.25"' '"divergence":["renyi:2"]' '"noise":50'; do setting next.gvi "$kept"; done
gvi fit d.csv -o next.gvi --prior-from first.gvi --loss nll --noise learn --epochs 1
for given in '"loss":"nll"' '"noise":"learn"'; do setting next.gvi "$given"; done
gvi fit d.csv -o first.gvi --family mean-field --activation tanh --epochs 1
gvi fit d.csv -o next.gvi --prior-from first.gvi --epochs 1
setting next.gvi '"activation":"tanh"'
setting next.gvi '"format_version":3'
fails 2 'has --activation tanh' gvi fit d.csv -o next.gvi --prior-from first.gvi --activation relu

# The fast path has no say in what tune searches.
for fused in --fused --no-fused; do
  gvi tune houses.csv -o m.gvi --hidden 2 --epochs 1 --loss nll $fused | grep -c 'held out\|fit$\|ensemble$' >>ranked.txt
  setting m.gvi '"ensemble":5'
done
[[ $(sort -u ranked.txt | wc -l) == 1 ]]

# A job too large for the memory is refused with what it needs.
awk 'BEGIN { print "k,x,y"; for (i = 0; i < 100000; i++) print "k" i % 9000 "," i % 13 "," i % 17 }' >levels.csv
awk 'BEGIN { print "x,y"; for (i = 0; i < 8000; i++) print i % 13 ",c" i % 2000 }' >classes.csv
small_memory() (
  ulimit -v 4000000
  "$@"
)
if [[ $(uname) == Linux ]]; then
  fails 2 'would need about' small_memory gvi fit levels.csv -o m.gvi --family mean-field
  small_memory gvi fit levels.csv -o m.gvi --epochs 1
  small_memory gvi fit classes.csv -o m.gvi --loss gamma:1.5 --epochs 1 --hidden 2
fi
