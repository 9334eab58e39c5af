"""posteriors.py GVI_POSTERIORS DIR: gvi's NUTS beside NumPyro's, on six posteriordb models.

Speeds are the least bulk effective size over the parameters, per second, warm-up included.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"

import arviz as az
import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro import sample
from numpyro.distributions import constraints

Data = dict[str, Any]


def flat(support: Any, shape: tuple[int, ...] = ()) -> Any:
    return dist.ImproperUniform(support, (), shape)


def eight_schools(d: Data) -> None:
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    z = sample("z", dist.Normal(0, 1).expand([8]))
    sample("y", dist.Normal(numpyro.deterministic("theta", mu + tau * z), d["sigma"]), obs=d["y"])


def kidiq(d: Data) -> None:
    beta, sigma = (
        sample("beta", flat(constraints.real, (2,))),
        sample("sigma", dist.HalfCauchy(2.5)),
    )
    sample("y", dist.Normal(beta[0] + beta[1] * d["mom_iq"], sigma), obs=d["kid_score"])


def kilpisjarvi(d: Data) -> None:
    alpha = sample("alpha", dist.Normal(d["pmualpha"], d["psalpha"]))
    beta = sample("beta", dist.Normal(d["pmubeta"], d["psbeta"]))
    sigma = sample("sigma", flat(constraints.positive))
    sample("y", dist.Normal(alpha + beta * d["x"], sigma), obs=d["y"])


def garch(d: Data) -> None:
    mu, alpha0 = sample("mu", flat(constraints.real)), sample("alpha0", flat(constraints.positive))
    alpha1 = sample("alpha1", dist.Uniform(0, 1))
    beta1 = numpyro.deterministic("beta1", (1 - alpha1) * sample("share", dist.Uniform(0, 1)))
    numpyro.factor("jacobian", jnp.log1p(-alpha1))
    _, variances = jax.lax.scan(
        lambda v, y: (alpha0 + alpha1 * (y - mu) ** 2 + beta1 * v, v), d["sigma1"] ** 2, d["y"]
    )
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=d["y"])


def low_dim_gauss_mix(d: Data) -> None:
    mu = sample("mu", flat(constraints.ordered_vector, (2,)))
    numpyro.factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    sigma, theta = sample("sigma", dist.HalfNormal(2).expand([2])), sample("theta", dist.Beta(5, 5))
    shares = dist.Categorical(jnp.stack([theta, 1 - theta]))
    sample("y", dist.MixtureSameFamily(shares, dist.Normal(mu, sigma)), obs=d["y"])


def gp_pois_regr(d: Data) -> None:
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    gram = alpha**2 * jnp.exp(-0.5 * ((d["x"][:, None] - d["x"]) / rho) ** 2) + 1e-10 * jnp.eye(11)
    f = jnp.linalg.cholesky(gram) @ sample("z", dist.Normal(0, 1).expand([11]))
    sample("k", dist.Poisson(jnp.exp(numpyro.deterministic("f", f))), obs=d["k"])


def least(sizes: Any) -> float:
    return min(float(sizes[name].min()) for name in sizes.data_vars)


def by_numpyro(model: Callable[[Data], None], data: Data) -> Data:
    """With gvi's lengths and NumPyro's other defaults. A second run has nothing to compile."""
    kernel = numpyro.infer.NUTS(lambda: model(data))

    @jax.jit
    def chain(key: jax.Array) -> Data:
        mcmc = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=1000, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples()

    seconds = []
    for _ in range(2):
        start = time.process_time()
        chains = jax.block_until_ready([chain(jax.random.key(k)) for k in range(4)])
        seconds.append(time.process_time() - start)
    draws = {name: jax.device_get(jnp.stack([c[name] for c in chains])) for name in chains[0]}
    size = least(az.ess(az.from_dict({"posterior": draws})))
    return {"bulk_size": size, "seconds": seconds[0], "compiled_seconds": seconds[1]}


def by_arviz(path: Path) -> Data:
    table = pd.read_csv(path, index_col=[".chain", ".iteration"]).drop(columns=".draw")
    draws = table.rename_axis(["chain", "draw"]).to_xarray()
    r_hat = az.rhat(draws)
    return {
        "r_hat": max(float(r_hat[name]) for name in r_hat.data_vars),
        "bulk_size": least(az.ess(draws)),
        "tail_size": least(az.ess(draws, method="tail", prob=(0.05, 0.95))),
    }


def main() -> None:
    command, folder = sys.argv[1:]
    numpyro.enable_x64()
    for model in (eight_schools, kidiq, kilpisjarvi, garch, low_dim_gauss_mix, gp_pois_regr):
        name = model.__name__
        with tempfile.TemporaryDirectory() as scratch:
            result = json.loads(subprocess.check_output([command, folder, scratch, name]))
            result["arviz"] = by_arviz(Path(scratch, f"{name}.csv"))
        data = json.loads(Path(folder, f"{name}.json").read_text())["data"]
        result["numpyro"] = by_numpyro(model, {k: jnp.array(v, float) for k, v in data.items()})
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
