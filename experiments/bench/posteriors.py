"""posteriors.py GVI_POSTERIORS DIR [NAME...]: gvi beside CmdStan, on six posteriordb models.

A speed is the least bulk effective size over the parameters, for each second on one core. Stan's
seconds are those of its warm-up and sampling, and gvi's those of the whole call, with its recording
and its checks. Each is the median over three seeds.
"""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import arviz
import cmdstanpy
import torch
from torch.distributions import Beta, Gamma, HalfCauchy, HalfNormal, Normal, Poisson, Uniform

import gvi

Data = dict[str, Any]
SEEDS = (1, 2, 3)


def eight_schools(p: Any, d: Data) -> None:
    mu, tau = p.add("mu", Normal(0, 5)), p.add("tau", HalfCauchy(5))
    theta = p.derive("theta", mu + tau * p.add("z", Normal(0, 1), 8))
    p.observe("y", Normal(theta, d["sigma"]), d["y"])


def kidiq(p: Any, d: Data) -> None:
    beta, sigma = p.add("beta", shape=2), p.add("sigma", HalfCauchy(2.5))
    p.observe("y", Normal(beta[0] + beta[1] * d["mom_iq"], sigma), d["kid_score"])


def kilpisjarvi(p: Any, d: Data) -> None:
    alpha = p.add("alpha", Normal(d["pmualpha"], d["psalpha"]))
    beta = p.add("beta", Normal(d["pmubeta"], d["psbeta"]))
    p.observe("y", Normal(alpha + beta * d["x"], p.add("sigma", lower=0)), d["y"])


def garch(p: Any, d: Data) -> None:
    mu, alpha0 = p.add("mu"), p.add("alpha0", lower=0)
    alpha1 = p.add("alpha1", Uniform(0, 1))
    beta1 = p.add("beta1", lower=0, upper=1 - alpha1)
    variances = [torch.full_like(mu, d["sigma1"] ** 2)]
    for shock in alpha0 + alpha1 * (d["y"][:-1] - mu) ** 2:
        variances.append(shock + beta1 * variances[-1])
    p.observe("y", Normal(mu, torch.stack(variances).sqrt()), d["y"])


def low_dim_gauss_mix(p: Any, d: Data) -> torch.Tensor:
    mu, sigma = p.add("mu", Normal(0, 2), 2, ordered=True), p.add("sigma", HalfNormal(2), 2)
    theta = p.add("theta", Beta(5, 5))
    each = Normal(mu, sigma).log_prob(d["y"][:, None]) + torch.stack([theta, 1 - theta]).log()
    return -each.logsumexp(1)


def gp_pois_regr(p: Any, d: Data) -> None:
    rho, alpha = p.add("rho", Gamma(25, 4)), p.add("alpha", HalfNormal(2))
    gram = alpha**2 * torch.exp(-0.5 * (d["x"][:, None] - d["x"]) ** 2 / rho**2)
    root = torch.linalg.cholesky(gram + 1e-10 * torch.eye(11, dtype=gram.dtype))
    f = p.derive("f", root @ p.add("z", Normal(0, 1), 11))
    p.observe("k", Poisson(f.exp()), d["k"])


def least_size(draws: Data) -> float:
    sizes = arviz.ess(arviz.from_dict({"posterior": draws}))
    return min(float(sizes[name].min()) for name in sizes.data_vars)


def stan_speed(name: str, data: Data, seed: int) -> float:
    built = Path(sys.prefix, "models", f"{name}.stan")  # where its program is kept too
    source = Path(__file__).parent / "stan" / built.name
    if not built.exists() or built.read_text() != source.read_text():
        built.parent.mkdir(exist_ok=True)
        shutil.copy(source, built)
    rows = next(len(data[name]) for name in ("y", "k", "kid_score") if name in data)
    fit = cmdstanpy.CmdStanModel(stan_file=built).sample(
        data | dict.fromkeys("NJT", rows), parallel_chains=1, seed=seed, show_progress=False
    )
    logs = "".join(Path(path).read_text() for path in fit.runset.csv_files)
    seconds = sum(map(float, re.findall(r"([\d.]+) seconds \(Total\)", logs)))
    draws = fit.stan_variables()
    return least_size({k: v.reshape(4, -1, *v.shape[1:]) for k, v in draws.items()}) / seconds


def python_run(model: Callable[..., Any], data: Data, seed: int) -> tuple[float, float]:
    """The speed, and how far the leave-one-out score is from ArviZ's."""
    start = time.process_time()
    fit = gvi.sample_nuts(model, data, seed=seed, threads=1)
    seconds = time.process_time() - start
    gap = fit.leave_one_out().score - float(arviz.loo(fit.to_arviz()).elpd) if seed == 1 else 0
    return least_size(fit.draws) / seconds, abs(gap)


def main() -> None:
    command, folder, *names = sys.argv[1:]
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")

    def in_cpp(name: str, how: int | str) -> Data:
        return json.loads(subprocess.check_output([command, folder, name, str(how)]))

    models: list[Callable[..., Any]] = [eight_schools, kidiq, kilpisjarvi, garch]
    for model in [*models, low_dim_gauss_mix, gp_pois_regr]:
        name = model.__name__
        if names and name not in names:
            continue
        data = json.loads(Path(folder, f"{name}.json").read_text())["data"]
        runs = [
            (stan_speed(name, data, s), in_cpp(name, s), python_run(model, data, s)) for s in SEEDS
        ]
        result = {
            "name": name,
            "stan": median(run[0] for run in runs),
            "cpp": median(run[1]["bulk_size"] / run[1]["seconds"] for run in runs),
            "python": median(run[2][0] for run in runs),
            "mean_error": max(run[1]["mean_error"] for run in runs),
            "sd_error": max(run[1]["sd_error"] for run in runs),
            "gap_from_arviz": runs[0][2][1],
        }
        fits = {family: in_cpp(name, family) for family in ("full", "mean-field")}
        print(json.dumps(result | fits), flush=True)


if __name__ == "__main__":
    main()
