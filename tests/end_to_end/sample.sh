#!/usr/bin/env bash
# shellcheck source=tests/end_to_end/common.sh
source "$(dirname "$0")/common.sh"

awk 'BEGIN { print "x,y"; for (i = 0; i < 30; i++) print i / 10 "," sin(i / 5) + (i % 3) / 10 }' >wave.csv
gvi fit wave.csv -o m.gvi --model dgp --layers 1 --kernel 'rbf+linear[x]' --epochs 20

# A draw is one function, even across the chunks of a long file. Only the noise differs.
awk 'BEGIN { print "x"; for (i = 0; i < 2500; i++) print 4 }' >same.csv
gvi sample m.gvi same.csv --count 3 --function >f.csv
[[ $(head -1 f.csv) == draw_1,draw_2,draw_3 && $(wc -l <f.csv) == 2501 ]]
sed -n 2p f.csv >first.csv
tail -1 f.csv >last.csv
close first.csv last.csv 1e-6
gvi sample m.gvi same.csv --count 3 -o y.csv
[[ $(sort -u y.csv | wc -l) == 2501 ]]
gvi sample m.gvi same.csv --count 3 | cmp - y.csv
if gvi sample m.gvi same.csv --count 3 --seed 1 | cmp -s - y.csv; then exit 1; fi
fails 2 draws gvi sample m.gvi same.csv --draws 0

gvi fit houses.csv -o c.gvi --target garden --model linear --epochs 5
gvi sample c.gvi houses.csv --count 2 --keep id >c.csv
grep -Eq '^101,(yes|no),(yes|no)$' c.csv
gvi sample c.gvi houses.csv --count 1 --function >p.csv
[[ $(head -1 p.csv) == p_no_1,p_yes_1 ]]
