#!/usr/bin/env bash
# shellcheck source=tests/end_to_end/common.sh
source "$(dirname "$0")/common.sh"
gvi fit d.csv -o m.gvi --epochs 1

# An input is never overwritten, by whatever name it is read.
cp d.csv a.csv
ln a.csv link.csv
fails 2 'would overwrite' gvi fit a.csv -o link.csv
fails 2 'standard input' bash -c "'$GVI' fit - -o a.csv <a.csv"
fails 2 'standard input' bash -c "'$GVI' predict m.gvi - -o a.csv <a.csv"
fails 2 'standard output' bash -c "'$GVI' predict m.gvi a.csv >>a.csv"
fails 2 'not a model' bash -c "cat a.csv | '$GVI' fit - -o a.csv"
for command in predict sample report; do
  fails 2 'may be coming from' bash -c "cat a.csv | '$GVI' $command m.gvi - -o a.csv"
done
for _ in once again; do gvi predict m.gvi - -o again.csv < <(cat a.csv); done
cmp a.csv d.csv
gvi fit - -o m.gvi --epochs 1 <a.csv

# A closed stream's text goes into no file.
sed '2s/^[^,]*//' d.csv >hole.csv
gvi predict m.gvi hole.csv -o p.csv 2>&- <&-
[[ $(head -c 5 p.csv) == mean, ]]
fails 1 'standard output' bash -c "'$GVI' predict m.gvi d.csv >&-"

# A bad cell is refused before any row is written, from a stream too.
awk -F, 'NR == 1 { print } NR == 2 { for (i = 0; i < 9000; i++) print; $1 = "oops"; print }' OFS=, d.csv >late.csv
fails 2 'line 9002' gvi predict m.gvi - <late.csv
[[ ! -s out.txt ]]
fails 2 'line 9002' gvi sample m.gvi late.csv --draws 200
[[ ! -s out.txt ]]

# No failure leaves a partial file.
mkdir results
fails 2 'line 9002' gvi report m.gvi late.csv -o results/r.html
fails 1 'could not write' bash -c "ulimit -f 1; '$GVI' report m.gvi d.csv -o results/r.html"
mkfifo slow.csv
"$GVI" report m.gvi slow.csv -o results/r.html &
exec 3>slow.csv
kill -KILL $!
if wait $!; then exit 1; fi
exec 3>&-
[[ -z $(ls -A results) ]]

# Declared missing values are kept in the model.
sed '2s/^[^,]*/-999/' d.csv >coded.csv
gvi fit coded.csv -o coded.gvi --na -999,-888 --epochs 1
gvi fit hole.csv -o hole.gvi --epochs 1
cmp <(gvi predict coded.gvi coded.csv) <(gvi predict hole.gvi hole.csv)
