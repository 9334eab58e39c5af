#!/usr/bin/env bash
# Row weights, validation rows, natural gradients and a prior for each layer, from the command.
# shellcheck source=tests/end_to_end/common.sh
source "$(dirname "$0")/common.sh"

# Rows of weight 0 are wild, and the others count once or three times.
awk 'BEGIN { print "x,y,w"; print "x,y" > "copies.csv"
  for (i = 0; i < 90; ++i) { w = i % 3 == 2 ? 3 : i % 3; row = i / 30 "," (w ? i / 30 + w : 1e6)
    print row "," w; for (k = 0; k < w; ++k) print row > "copies.csv" } }' >weighted.csv
same=(--model linear --scaling none --noise 1 --batch-size 1000 --epochs 600 --learning-rate 0.1)
gvi fit weighted.csv -o weighted.gvi --weight w "${same[@]}" 2>err.txt
grep 'frequencies, so 60 rows count as 120' err.txt
gvi fit copies.csv -o copies.gvi --optimiser natural "${same[@]}"
gvi predict weighted.gvi copies.csv >weighted.out
gvi predict copies.gvi copies.csv >copies.out
close weighted.out copies.out 1e-2
sed '3s/,1$/,-1/' weighted.csv >negative.csv
fails 2 'line 3, column "w": is negative' gvi fit negative.csv -o m.gvi --weight w

gvi fit houses.csv -o m.gvi --validation 0.2 --patience 20 --warm-up 0.1 --optimiser natural \
  --prior gaussian:1,laplace:0.5 --epochs 300 2>err.txt
grep 'did best on .* validation rows' err.txt
gvi inspect m.gvi | grep best_epoch
gvi report m.gvi houses.csv -o m.html
grep -q 'Validation score' m.html
fails 2 'needs a validation share' gvi fit houses.csv -o m.gvi --patience 5
fails 2 'there are 3 priors' gvi fit houses.csv -o m.gvi --hidden 5 --prior gaussian,gaussian,gaussian

printf 'height\n171\n168\n175\n180\n169\n' >heights.csv
gvi fit heights.csv -o m.gvi --model mean --scaling none --prior-mean 170 --prior gaussian:10 --noise 5
gvi inspect m.gvi | grep -E '^mean +172\.476 +2\.18218 '
gvi report m.gvi heights.csv -o m.html
grep -q '<h2>Coefficients' m.html
