#!/usr/bin/env bash
# run.sh WHEEL FOLDER [PYTEST_ARGUMENT...]: installs the wheel in a scratch folder, and tests it from there.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
python -m pip install --quiet --no-index --no-deps --root-user-action ignore --target packages "$1"
# The last variable lets scikit-learn run its check of the array API.
PYTHONPATH=$scratch/packages PYTHONDONTWRITEBYTECODE=1 SCIPY_ARRAY_API=1 \
  python -m pytest "${@:2}"
