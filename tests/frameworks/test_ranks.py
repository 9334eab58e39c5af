"""The optimiser on two ranks. Run as a script, this is one of them."""

import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

import gvi

ROWS, STEPS = 512, 400


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 33), nn.Tanh(), nn.Linear(33, 3))


def rows():
    x = torch.randn(ROWS, 8, generator=torch.Generator().manual_seed(1))
    return x, (x[:, :3] + 0.3 * x[:, 3:6].square()).argmax(1)


def start(kind):
    model = network()
    if kind == "fsdp":
        for part in model[0], model:
            fully_shard(part, mesh=dist.device_mesh.init_device_mesh("cpu", (2,)))
    wrapped = nn.parallel.DistributedDataParallel(model) if kind == "ddp" else model
    return (
        model,
        wrapped,
        gvi.NaturalGradient(wrapped.parameters(), lr=0.01, rows=ROWS, steps=STEPS, batch_size=64),
    )


def train(wrapped, optimiser, steps, rank=0, ranks=1):
    x, y = rows()
    optimiser.train()
    for step in steps:
        own = torch.arange(64 * step + rank, 64 * (step + 1), ranks) % ROWS
        nn.functional.cross_entropy(wrapped(x[own]), y[own]).backward()
        nn.utils.clip_grad_norm_(wrapped.parameters(), 0.1)
        optimiser.step()
        optimiser.zero_grad()


def run_rank(kind, rank, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    model, wrapped, optimiser = start(kind)
    train(wrapped, optimiser, range(STEPS // 2), rank, 2)
    checkpoint.save(dict(enumerate(get_state_dict(wrapped, optimiser))), checkpoint_id=folder)
    train(wrapped, optimiser, range(STEPS // 2, STEPS), rank, 2)
    optimiser.posterior(model).save(f"{folder}/whole{rank}")

    model, wrapped, optimiser = start(kind)
    saved = dict(enumerate(get_state_dict(wrapped, optimiser)))
    checkpoint.load(saved, checkpoint_id=folder)
    set_state_dict(wrapped, optimiser, model_state_dict=saved[0], optim_state_dict=saved[1])
    train(wrapped, optimiser, range(STEPS // 2, STEPS), rank, 2)
    optimiser.posterior(model).save(f"{folder}/resumed{rank}")
    dist.destroy_process_group()


@pytest.mark.parametrize("kind", ["ddp", "fsdp"])
def test_two_ranks_agree_resume_and_match_one_process(kind, tmp_path):
    alone = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([sys.executable, __file__, kind, rank, tmp_path], env=alone)
        for rank in "01"
    ]
    assert [rank.wait(300) for rank in ranks] == [0, 0]
    model, wrapped, optimiser = start("alone")
    train(wrapped, optimiser, range(STEPS))
    one = optimiser.posterior(model)

    for name in "whole", "resumed":
        first, second = (gvi.Posterior.load(tmp_path / f"{name}{k}", network()) for k in (0, 1))
        torch.testing.assert_close([first.mean, first.sd], [second.mean, second.sd], rtol=0, atol=0)
        ratios = [(first.sd[key] / sd).log().mean().exp().item() for key, sd in one.sd.items()]
        print(kind, name, "sds over one process's:", ratios)
        assert ratios == pytest.approx([1] * 4, rel=0.1)
        x, y = rows()
        ours, alone = ((q(x).mean(0).argmax(1) == y).float().mean() for q in (first, one))
        assert ours == pytest.approx(alone, abs=0.01) and ours > 0.8
    whole = gvi.Posterior.load(tmp_path / "whole0", network())
    torch.testing.assert_close(first.mean, whole.mean, rtol=0, atol=0 if kind == "ddp" else 0.05)


if __name__ == "__main__":
    run_rank(sys.argv[1], int(sys.argv[2]), sys.argv[3])
