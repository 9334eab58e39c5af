#!/usr/bin/env bash
# shellcheck source=tests/end_to_end/common.sh
source "$(dirname "$0")/common.sh"

# Regression: results on standard output, the log on standard error, and the same model twice.
gvi fit d.csv -o a.gvi --epochs 50 >out.txt 2>err.txt
[[ ! -s out.txt ]]
grep -q 'target is column "progression"' err.txt
gvi fit - -o b.gvi --epochs 050 --quiet <d.csv 2>err.txt
[[ ! -s err.txt ]]
cmp a.gvi b.gvi
gvi predict a.gvi d.csv >p.csv
[[ $(head -n 1 p.csv) == mean,sd,model_sd,noise_sd,lower,upper && $(wc -l <p.csv) == 443 ]]
gvi evaluate a.gvi d.csv --json | grep -E '^\{"rows":442,"rmse":[45][0-9]\..*"mae".*"nll".*"crps".*"coverage".*"interval_width"'
gvi inspect a.gvi --json | grep '"loss": "nll"'

# Columns match by name: reordered, with an extra one and no target. A missing input is named.
awk -F, -v OFS=, '{print "x" NR, $10, $9, $8, $7, $6, $5, $4, $3, $2, $1}' d.csv >shuffled.csv
gvi predict a.gvi shuffled.csv | cmp - p.csv
cut -d, -f1,2,4- d.csv >short.csv
fails 2 '"bmi"' gvi predict a.gvi short.csv
tail -n +2 d.csv | tr , ' ' | gvi predict a.gvi - | cmp - p.csv

# Several targets, a config file, and a fitted prior.
printf 'target = ["bmi", "bp"]\nloss = "gamma:1.25"\nfamily = "mean-field"\nepochs = 2\nbatch_size = "auto"\nfused = false\n' >fit.toml
gvi fit d.csv -o two.gvi --config fit.toml
gvi inspect two.gvi | grep '^fused  *\(false\|no\)'
gvi predict two.gvi d.csv | grep '^bmi_mean,.*,bp_upper$'
gvi fit d.csv -o narrow.gvi --family mean-field --hidden 3 --epochs 2
for prior in narrow a; do gvi fit d.csv -o next.gvi --prior-from $prior.gvi --epochs 2; done
fails 2 '--hidden' gvi fit d.csv -o next.gvi --prior-from narrow.gvi --hidden 7

# Only a large step gets more than one thread.
gvi fit d.csv -o next.gvi --family mean-field --hidden 256,256 --epochs 1 2>err.txt
if grep threads err.txt; then exit 1; fi
gvi fit d.csv -o next.gvi --divergence renyi:2 --hidden 256,256 --epochs 1 --batch-size 400 2>err.txt
[[ $(nproc) == 1 ]] || grep 'each step uses' err.txt

# Classes, kept columns and the report. Text stays text in both.
sed 's/north/=1+1/; s/south/<b>south/' houses.csv >labels.csv
for model in bnn dgp; do
  gvi fit labels.csv -o c.gvi --target side --model $model --epochs 20
  gvi predict c.gvi labels.csv --keep id,side >p.csv
  [[ $(head -n 1 p.csv) == id,side,label,p_*,p_*,entropy,mutual_information ]]
  grep -q ",'=1+1," p.csv
  gvi evaluate c.gvi labels.csv --json | grep '"accuracy".*"nll".*"brier".*"ece"'
done
gvi report c.gvi labels.csv -o r.html
grep -q 'Confusion matrix' r.html
if grep -q '<b>' r.html; then exit 1; fi

# The command that tune prints gives tune's model.
gvi tune houses.csv -o tuned.gvi --hidden 4 --epochs 20 --ignore built --no-fused --loss nll --seed 3 >ranking.txt
mv tuned.gvi winner.gvi
eval "$(tail -n 1 ranking.txt)"
cmp tuned.gvi winner.gvi

# So it does when the sampler wins, and a budget sets the chains' length.
gvi tune houses.csv -o tuned.gvi --family unrestricted:2 --budget 0.5 >ranking.txt
mv tuned.gvi winner.gvi
eval "$(tail -n 1 ranking.txt)"
cmp tuned.gvi winner.gvi
gvi inspect tuned.gvi | grep 'How much each column matters'
gvi report tuned.gvi houses.csv -o sampled.html
grep -q 'Columns that matter' sampled.html

# The log gives the options that give the default model again.
gvi fit houses.csv -o default.gvi 2>err.txt
read -ra chosen < <(sed -n 's/.*for this table, chose//p' err.txt)
gvi fit houses.csv -o again.gvi "${chosen[@]}" 2>err.txt
if grep chose err.txt; then exit 1; fi
cmp default.gvi again.gvi

# Scores on the training rows say so, and folds give fair ones.
gvi report default.gvi houses.csv -o r.html
for words in 'These are the training rows' '>Importance<' '>Residuals in time<'; do grep -q "$words" r.html; done
head -n 40 houses.csv | gvi report default.gvi - -o part.html
if grep -q 'These are the training rows' part.html; then exit 1; fi
gvi evaluate default.gvi houses.csv --folds 3 --json | grep '^{"rows":59,.*"folds":3,"linear":{"rows":59,'
fails 2 '--folds' gvi evaluate default.gvi houses.csv --group side

# Bad input exits with 2, names the cause, and leaves the earlier file whole.
sed '14s/^[0-9]*/12.5x/' d.csv >bad.csv
fails 2 'bad.csv, line 14, column "age": "12.5x" is not a number' gvi fit bad.csv -o a.gvi
fails 2 'must be one of nll' gvi fit d.csv -o a.gvi --loss gama:1.2
fails 2 'beta is 0.9' gvi fit d.csv -o a.gvi --loss beta:0.9
fails 2 'needs a parameter' gvi fit d.csv -o a.gvi --divergence renyi
fails 2 '--epochs' gvi fit d.csv -o a.gvi --epochs many
fails 2 'neither auto nor' gvi fit d.csv -o a.gvi --epochs 0
fails 2 'not to standard output' gvi fit d.csv -o -
fails 2 '--bogus' gvi fit d.csv -o a.gvi --bogus
fails 2 'cannot write absent/a.gvi' gvi fit d.csv -o absent/a.gvi --epochs 1000000
fails 2 'would overwrite' gvi fit d.csv -o d.csv
fails 2 'not a gvi model' gvi predict d.csv d.csv
fails 2 '--level' gvi predict a.gvi d.csv --level 95
fails 2 'not a command' gvi train
fails 2 'it is for --model dgp' gvi fit d.csv -o a.gvi --layers 3
fails 2 'cannot be chosen again' gvi fit d.csv -o next.gvi --prior-from a.gvi --target bmi
fails 2 'line 2, column "bmi": 32.1 is not a count' gvi fit d.csv -o a.gvi --target bmi --likelihood poisson
fails 2 'not a gvi checkpoint' gvi fit d.csv -o a.gvi --checkpoint bad.csv
sed '300s/^[0-9]*/1e300/' d.csv >far.csv
fails 2 'far.csv, line 300' gvi predict narrow.gvi far.csv
mkdir stray && touch stray/libtorch.so # never loaded from the working directory
(cd stray && gvi --version)
gvi fit d.csv -o short.gvi --epochs 2 --estimator local --lr 0.02 --samples 3
gvi fit d.csv -o long.gvi --epochs 2 --estimator local --learning-rate 0.02 --draws 3
cmp short.gvi long.gvi
gvi fit d.csv -o next.gvi --lr 1000 --epochs 50 --model linear --family mean-field --schedule constant 2>&1 | grep 'far worse than a constant'
command -v nvidia-smi >/dev/null || fails 2 'no GPU' gvi fit d.csv -o a.gvi --device cuda
full_disk() (
  trap '' XFSZ
  ulimit -f 2
  "$@"
)
fails 1 'could not write' full_disk gvi fit d.csv -o a.gvi --epochs 1
cmp a.gvi b.gvi
[[ -z $(find . -name '*.partial*') ]]
