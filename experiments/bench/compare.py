#!/usr/bin/env python3
"""Runs gvi and its peers in turn on the same cores, and prints a Markdown table per workload."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from peers import PEERS, WORKLOADS, Bnn

OURS = {
    "bnn-paper": ["gvi", "gvi-own-loop", "gvi-weights"],
    "bnn-deep": ["gvi"],
    "bnn-crps": ["gvi"],
    "bnn-student": ["gvi"],
    "bnn-wide": ["gvi", "gvi-weights"],
    "dgp-paper": ["gvi"],
}
BY_MOMENTS = {"gvi", "gvi-own-loop", "jax-moments", "jax-local"}


def run(command: list[str], threads: int, cores_per_thread: int = 1) -> dict[str, Any]:
    """Runs one measurement pinned to its cores, and adds its peak memory to what it printed."""
    cores = sorted(os.sched_getaffinity(0))[: threads * cores_per_thread]
    with subprocess.Popen(
        [*command, "--threads", str(threads)],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return {**json.loads(output), "megabytes": usage.ru_maxrss / 1024}


def time_ranks(bench: str, ranks: int) -> dict[str, Any]:
    mpirun = str(Path(__file__).parents[2] / "tests" / "mpirun-local.sh")
    command = [mpirun, os.environ["GVI_MPIRUN"], str(ranks), bench, "bnn-wide", "ranks"]
    return dict(json.loads(subprocess.check_output(command)))


def product_flops(workload: str, by_moments: bool) -> float:
    """The operations in a step's matrix products, forward and backward, at their leanest."""
    w = WORKLOADS[workload]
    if not isinstance(w, Bnn):  # two products for each output and row, as gvi arranges them
        return 4.0 * w.inducing**2 * w.batch * (w.inputs + w.samples)
    sizes = [i * o for i, o in zip(w.widths, w.widths[1:], strict=False)]
    products = 2 * sizes[0] + 3 * sum(sizes[1:])  # the first layer's input needs no gradient
    return 2.0 * w.batch * products * (2 if by_moments else w.samples)


def compare(bench: str, workload: str, peers: list[str], threads: int) -> None:
    script = str(Path(__file__).with_name("peers.py"))
    rate = run([bench, workload, "matmul"], threads)["flops"]
    rows = [run([bench, workload, name], threads) for name in OURS[workload]]
    rows += [
        run([sys.executable, script, workload, name], threads)
        for name in PEERS[workload]
        if not peers or name in peers
    ]
    print(f"\n`{workload}`, {threads} thread(s); large products run at {rate / 1e9:.0f} GFLOP/s\n")
    print("| Implementation | Estimator | Step (ms) | Times gvi's | Peak MB | Share of that rate |")
    print("|---|---|--:|--:|--:|--:|")
    for row in rows:
        seconds, by_moments = row["seconds_per_step"], row["peer"] in BY_MOMENTS
        estimator = "moments" if by_moments or workload == "dgp-paper" else "weights"
        estimator = "local" if row["peer"] == "jax-local" else estimator
        print(
            f"| {row['peer']} | {estimator} | {1e3 * seconds:.3g} "
            f"| {seconds / rows[0]['seconds_per_step']:.1f} | {row['megabytes']:.0f} "
            f"| {product_flops(workload, by_moments) / seconds / rate:.0%} |",
            flush=True,
        )
    if workload == "bnn-wide":
        race = run([bench, workload, "race"], threads)
        print(
            f"\n`weights` reaches a test NLL of {race['weights_nll']} in 2,000 steps and "
            f"{race['weights_seconds']:.1f} s; the default reaches {race['default_nll']} in "
            f"{race['default_seconds']:.1f} s."
        )
    if workload == "bnn-wide" and len(os.sched_getaffinity(0)) >= 2:
        one, two = (time_ranks(bench, ranks) for ranks in (1, 2))
        print(
            f"\nOn a global batch of 2,048, one rank takes {1e3 * one['seconds_per_step']:.1f} ms "
            f"a step and two take {1e3 * two['seconds_per_step']:.1f} ms, of which "
            f"{1e3 * two['seconds_waiting']:.1f} ms is the all-reduce and waiting for it."
        )
    if workload in ("bnn-wide", "dgp-paper") and len(os.sched_getaffinity(0)) >= 2 * threads:
        doubled = run([bench, workload, "doubling"], threads, 2)
        print(
            f"\nTwice the threads make gvi {doubled['gain']:.2f} times as fast, and a large "
            f"product {doubled['product_gain']:.2f} times."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", help="the gvi-bench executable")
    parser.add_argument("workload", nargs="?", choices=WORKLOADS)
    parser.add_argument("--peers", nargs="+", default=[], help="only these peers")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    print("Rows with different estimators minimise the same objective by different arithmetic.")
    for workload in [args.workload] if args.workload else WORKLOADS:
        compare(args.bench, workload, args.peers, args.threads)


if __name__ == "__main__":
    main()
