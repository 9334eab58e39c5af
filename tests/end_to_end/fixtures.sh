#!/usr/bin/env bash
# The files under tests/fixtures are never regenerated.
# shellcheck source=tests/end_to_end/common.sh
source "$(dirname "$0")/common.sh"
old=$root/tests/fixtures/v1

for name in linear bnn dgp classes; do
  gvi predict "$old/$name.gvi" houses.csv >p.csv
  close p.csv "$old/$name.csv" 1e-4
done

cp "$old/bnn.checkpoint" checkpoint
gvi fit houses.csv -o resumed.gvi --hidden 4 --loss gamma:1.25 --ensemble 2 --calibrate --epochs 100 \
  --scaling standard --checkpoint checkpoint --resume 2>err.txt
grep 'resuming after epoch' err.txt
gvi predict resumed.gvi houses.csv >p.csv
close p.csv "$old/bnn.csv" 1e-2

old=$root/tests/fixtures/v2
for name in counts weighted quantile tanh sampled kernels mean levels; do
  gvi predict "$old/$name.gvi" houses.csv >p.csv
  close p.csv "$old/$name.csv" 1e-4
done

cp "$old/weighted.checkpoint" checkpoint
gvi fit houses.csv -o resumed.gvi --hidden 4 --weight rooms --prior gaussian:1,gaussian:0.5 --optimiser natural \
  --validation 0.2 --epochs 100 --checkpoint checkpoint --resume 2>err.txt
grep 'resuming after epoch' err.txt
gvi predict resumed.gvi houses.csv >p.csv
close p.csv "$old/weighted.csv" 1e-4

cp "$old/sampled.checkpoint" checkpoint
gvi fit houses.csv -o resumed.gvi --hidden 2 --family unrestricted:2 --draws 4 --likelihood mixture:2 --prior learned \
  --features clip,bins:3,missing,dates,levels --epochs 200 --checkpoint checkpoint --resume 2>err.txt
grep 'resuming after' err.txt
gvi predict resumed.gvi houses.csv >p.csv
close p.csv "$old/sampled.csv" 1e-4

cp "$old/kernels.checkpoint" checkpoint
gvi fit houses.csv -o resumed.gvi --model dgp --layers 1 --inducing 4 --epochs 30 --checkpoint checkpoint --resume \
  --kernel 'rational-quadratic+linear[area,rooms]*periodic:3[rooms]' 2>err.txt
grep 'resuming after' err.txt
gvi predict resumed.gvi houses.csv >p.csv
close p.csv "$old/kernels.csv" 1e-4

# Rare categories, and spellings that release 0.2 told apart or merged in its own way.
old=$root/tests/fixtures/release-0.2
gvi predict "$old/towns.gvi" "$old/towns.csv" >p.csv
close p.csv "$old/towns-predicted.csv" 1e-4
cp "$old/towns.checkpoint" checkpoint
gvi fit "$old/towns.csv" -o resumed.gvi --hidden 3 --loss gamma:1.25 --features clip,bins:3 --scaling robust \
  --epochs 3000 --checkpoint checkpoint --resume 2>err.txt
grep 'resuming after' err.txt
gvi predict resumed.gvi "$old/towns.csv" >p.csv
close p.csv "$old/towns-predicted.csv" 1e-4

old=$root/tests/fixtures/v3
for name in robust nuts linear groups groups-sampled times trials ratings; do
  gvi predict "$old/$name.gvi" houses.csv >p.csv
  close p.csv "$old/$name.csv" 1e-4
done
for name in default mixed; do
  gvi predict "$old/$name.gvi" "$old/shops.csv" >p.csv
  close p.csv "$old/$name.csv" 1e-4
  gvi fit "$old/shops.csv" -o next.gvi --prior-from "$old/$name.gvi" --epochs 1
done
gvi inspect "$old/groups.gvi" | grep -E '^side +north +area '
gvi report "$old/groups.gvi" houses.csv -o groups.html
grep -q 'Scales and groups' groups.html
gvi inspect "$old/mixed.gvi" | grep '^mixed_with'
gvi inspect "$old/linear.gvi" --draws 2000 >draws.csv
[[ $(head -n 1 draws.csv) == area,*,intercept && $(wc -l <draws.csv) == 2001 ]]
gvi inspect "$old/linear.gvi" | grep -E '^name +estimate +sd +lower +upper +P\(<0\) +P\(>0\) +posterior_sd$'
cp "$old/robust.checkpoint" checkpoint
gvi fit houses.csv -o resumed.gvi --hidden 4 --family mean-field --loss gamma:1.25 --na -999 --epochs 3000 \
  --checkpoint checkpoint --resume 2>err.txt
grep 'resuming after' err.txt
gvi predict resumed.gvi houses.csv >p.csv
close p.csv "$old/robust.csv" 1e-3
