"""formulas.py [speed] [coverage]: mixed models beside lme4, and how often their intervals cover."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import torch

import gvi

COMMAND = Path(__file__).parents[2] / "build/bin/gvi"
MEASURED = """
import os, resource, subprocess, sys, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)
"""


def measured(*command: str | Path) -> list[float]:
    """What the command prints, and then its seconds on one core and its megabytes."""
    done = subprocess.run(
        [sys.executable, "-c", MEASURED, *command], stdout=subprocess.PIPE, check=True
    )
    return [float(word) for word in done.stdout.split()]


def ratings(rows: int, students: int, teachers: int) -> pd.DataFrame:
    """Shaped like lme4's InstEval, in which some teachers have far more ratings than others."""
    random = np.random.default_rng(0)
    shares = random.lognormal(size=teachers)
    student = random.integers(students, size=rows)
    teacher = random.choice(teachers, rows, p=shares / shares.sum())
    service = random.integers(2, size=rows)
    effects = random.normal(0, 0.33, students)[student] + random.normal(0, 0.52, teachers)[teacher]
    y = 3.2 - 0.1 * service + effects + random.normal(0, 1.18, rows)
    return pd.DataFrame({"s": student, "d": teacher, "service": service, "y": y.round(4)})


def speed(folder: Path) -> None:
    table, model = folder / "rows.csv", folder / "model.gvi"

    def ours(formula: str) -> list[float]:
        return measured(COMMAND, "fit", table, "-o", model, "--formula", formula, "--quiet")

    ratings(73_000, 3000, 1100).to_csv(table, index=False)
    crossed = "y ~ service + (1 | s) + (1 | d)"
    script = (
        f"suppressMessages(library(lme4)); rows <- read.csv('{table}');"
        f"t <- system.time(m <- lmer({crossed}, rows));"
        "cat(t[['elapsed']], fixef(m)[2], as.data.frame(VarCorr(m))$sdcor, '')"
    )
    runs = [(ours(crossed), measured("Rscript", "-e", script)) for _ in range(3)]
    seconds, theirs = (median(run[side][0] for run in runs) for side in (0, 1))
    print(f"crossed: gvi fit {seconds:.2f} s, {runs[0][0][1]:.0f} MB; lmer alone {theirs:.2f} s")
    estimates = gvi.load(model).summary().estimate.iloc[1:5].to_numpy()
    print("  the slope and the sds:", estimates.round(4), "and", np.round(runs[0][1][1:5], 4))

    costs = []
    for rows in (100_000, 1_000_000):
        ratings(rows, rows // 10, 1).to_csv(table, index=False)
        costs.append(np.median([ours("y ~ service + (service | s)") for _ in range(3)], axis=0))
        print(f"one grouping, {rows} rows: {costs[-1][0]:.2f} s, {costs[-1][1]:.0f} MB")
    print(f"  ten times the rows take {costs[1][0] / costs[0][0]:.1f} times as long")


def sleepers(random: np.random.Generator, first: int = 0) -> pd.DataFrame:
    """Eighteen subjects over ten days, with the estimates of lme4's sleepstudy as the truth."""
    effects = random.multivariate_normal([251.4, 10.47], [[612, 9.6], [9.6, 35.1]], 18)
    subject, day = np.divmod(np.arange(180), 10)
    y = effects[subject, 0] + effects[subject, 1] * day + random.normal(0, 25.6, 180)
    return pd.DataFrame({"subject": first + subject, "day": day, "y": y})


def coverage(tables: int = 1000) -> None:
    cases = [
        ("clean", "nll", 0),
        ("clean", "gamma:1.25", 0),
        ("5% wild", "gamma:1.25", 9),
        ("5% wild", "nll", 9),
    ]
    for name, loss, wild in cases:
        errors, covered, new = [], [], []
        for seed in range(tables):
            random = np.random.default_rng(seed)
            rows, others = sleepers(random), sleepers(random, 100)
            rows.loc[random.choice(180, wild, replace=False), "y"] += random.uniform(200, 600, wild)
            model = gvi.Regressor(formula="y ~ day + (day | subject)", loss=loss).fit(rows)
            slope = model.describe()["posterior"][1]
            errors.append(slope["mean"] - 10.47)
            covered.append(slope["lower"] < 10.47 < slope["upper"])
            new.append(others.y.between(*model.predict_distribution(others).interval(0.95)).mean())
        print(
            f"{name}, {loss}: the slope's RMSE is {np.sqrt(np.mean(np.square(errors))):.3f}, and "
            f"it is covered in {np.mean(covered):.1%}; new groups' rows in {np.mean(new):.1%}"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    parts = sys.argv[1:] or ["speed", "coverage"]
    if "speed" in parts:
        with tempfile.TemporaryDirectory() as scratch:
            speed(Path(scratch))
    if "coverage" in parts:
        coverage()
