"""How well a linear model's default answer holds when its assumptions do not.

coverage: how often the 95% interval holds the true slope, over many simulated tables.
robust:   the gamma loss's efficiency on clean data, and its slopes under outliers.
speed:    the time of a large fit, beside statsmodels on the same rows.
"""

import argparse
import importlib
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

import gvi

Floats: TypeAlias = NDArray[np.float64]
SLOPE = 0.5


@dataclass
class Case:
    """A table whose first input has the true slope, with what a user would say of it."""

    x: Floats
    y: Floats
    options: dict[str, Any] = field(default_factory=dict)
    weights: Floats | None = None
    classical_sd: float | None = None  # where the model is right

    def slopes(self) -> list[dict[str, float]]:
        kind = gvi.Classifier if self.y.dtype == bool else gvi.Regressor
        model = kind(model="linear", threads=1, **self.options).fit(self.x, self.y, self.weights)
        return model.describe()["posterior"][:-1]


def with_ones(x: Floats) -> Floats:
    return np.c_[x, np.ones(len(x))]


def linear(x: Floats) -> Floats:
    return 1 + SLOPE * x[:, 0] - 0.3 * x[:, 1]


def correlated(random: Generator, rows: int) -> Case:
    x = random.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], rows)
    y, design = linear(x) + random.normal(size=rows), with_ones(x)
    variance = np.linalg.lstsq(design, y)[1][0] / (rows - 3)
    return Case(x, y, classical_sd=np.sqrt(variance * np.linalg.inv(design.T @ design)[0, 0]))


def uneven(random: Generator, rows: int) -> Case:
    x = random.normal(size=(rows, 2))
    return Case(x, linear(x) + (0.3 + abs(x[:, 0])) * random.normal(size=rows))


def heavy_tails(random: Generator, rows: int) -> Case:
    x = random.normal(size=(rows, 2))
    return Case(x, linear(x) + random.standard_t(3, rows))


def outliers(random: Generator, rows: int) -> Case:
    x = random.normal(size=(rows, 2))
    noise = random.normal(size=rows) + 15 * (random.random(rows) < 0.1)
    return Case(x, linear(x) + noise, {"loss": "gamma:1.25"})


def logistic(random: Generator, rows: int) -> Case:
    x = random.normal(size=(rows, 2))
    y, design = random.logistic(size=rows) < linear(x) - 1, with_ones(x)
    best = np.zeros(3)
    for _ in range(8):
        p = 1 / (1 + np.exp(-design @ best))
        covariance = np.linalg.pinv(design.T @ (design * (p * (1 - p))[:, None]))
        best += covariance @ design.T @ (y - p)
    return Case(x, y, classical_sd=np.sqrt(covariance[0, 0]))


def overdispersed(random: Generator, rows: int) -> Case:
    x = random.normal(size=(rows, 2))
    counts = random.poisson(np.exp(linear(x)) * random.gamma(2, 0.5, rows))
    return Case(x, counts.astype(float), {"likelihood": "poisson"})


def quantile(random: Generator, rows: int) -> Case:
    x = random.uniform(0, 2, size=(rows, 2))
    noise = (1 + 0.5 * x[:, 0]) * (random.normal(size=rows) - NormalDist().inv_cdf(0.9))
    return Case(x, linear(x) + noise, {"loss": "quantile:0.9"})


def sampling_weights(random: Generator, rows: int) -> Case:
    x = random.normal(size=(rows, 2))
    weights = 500 * random.lognormal(0, 0.8, rows)
    return Case(x, linear(x) + random.normal(size=rows), weights=weights)


def clusters(random: Generator, rows: int) -> Case:
    group = np.arange(rows) % 30
    x = random.normal(size=(rows, 2)) + random.normal(size=(30, 2))[group]
    y = linear(x) + random.normal(size=rows) + random.normal(size=30)[group]
    return Case(np.c_[x, group], y, {"group": "3"})


CASES = [
    correlated,
    uneven,
    heavy_tails,
    outliers,
    logistic,
    overdispersed,
    quantile,
    sampling_weights,
    clusters,
]


def coverage(repeats: int, names: list[str]) -> None:
    for make in (make for make in CASES if not names or make.__name__ in names):
        for rows in (200, 2000) if make is quantile else (30, 200, 2000):
            random = np.random.default_rng([rows, CASES.index(make)])
            cases = [make(random, rows) for _ in range(repeats)]
            slopes = [case.slopes()[0] for case in cases]
            covered = np.mean([s["lower"] < SLOPE < s["upper"] for s in slopes])
            line = f"{make.__name__:<17}{rows:>5} rows: covers {100 * covered:.1f}%"
            if cases[0].classical_sd:
                widths = [
                    (s["upper"] - s["lower"]) / (3.92 * (c.classical_sd or 0))
                    for s, c in zip(slopes, cases)
                ]
                line += f", {np.median(widths):.3f} times the classical width"
            print(line, flush=True)


def robust(repeats: int) -> None:
    def slopes(x: Floats, y: Floats) -> Floats:
        return np.array([s["mean"] for s in Case(x, y, {"loss": "gamma:1.25"}).slopes()])

    random = np.random.default_rng(0)
    for rows in (30, 200):
        errors = np.zeros(2)
        for _ in range(repeats):
            x, y = random.normal(size=(rows, 3)), random.normal(size=rows)
            errors += np.square([np.linalg.lstsq(with_ones(x), y)[0][:3], slopes(x, y)]).sum(1)
        print(f"efficiency with {rows} clean rows: {errors[0] / errors[1]:.3f}", flush=True)
    for name, share, x_shift, y_shift in ("vertical", 0.25, 0, 10), ("leverage", 0.1, 10, 0):
        worst = []
        for random in map(np.random.default_rng, range(10)):
            x, bad = random.normal(size=(300, 5)), np.arange(300) < share * 300
            y = x.sum(1) + random.normal(size=300) + y_shift * bad
            x[bad, 0] += x_shift
            worst.append(np.abs(slopes(x, y) - 1).max())
        print(
            f"{share:.0%} {name} outliers: the worst error in a slope of 1 is", np.round(worst, 2)
        )


def speed() -> None:
    sm = importlib.import_module("statsmodels.api")
    random = np.random.default_rng(0)
    x = random.normal(size=(100_000, 50))
    f = x @ random.normal(0, 0.2, 50)
    y, label = f + random.normal(size=len(f)), random.logistic(size=len(f)) < f
    y[::10] += 10
    pairs: dict[str, list[Callable[[], object]]] = {
        "logistic": [
            Case(x, label).slopes,
            lambda: (
                sm.GLM(label, with_ones(x), sm.families.Binomial()).fit(cov_type="HC1").conf_int()
            ),
        ],
        "robust": [
            Case(x, y, {"loss": "gamma:1.25"}).slopes,
            lambda: sm.RLM(y, with_ones(x)).fit().conf_int(),
        ],
    }
    for name, sides in pairs.items():
        seconds = np.zeros((5, 2))
        for turn, side in np.ndindex(5, 2):
            start = time.perf_counter()
            sides[side]()
            seconds[turn, side] = time.perf_counter() - start
        ours, theirs = np.median(seconds, 0)
        print(f"{name}: {ours:.2f} s against {theirs:.2f}, a ratio of {ours / theirs:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=["coverage", "robust", "speed"])
    parser.add_argument("cases", nargs="*", help="for coverage; by default, all")
    parser.add_argument("--repeats", type=int, default=1000)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.study == "coverage":
        coverage(args.repeats, args.cases)
    elif args.study == "robust":
        robust(args.repeats)
    else:
        speed()


if __name__ == "__main__":
    main()
