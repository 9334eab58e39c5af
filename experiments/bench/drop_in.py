"""Trains networks on Fashion-MNIST with gvi.NaturalGradient and with AdamW, in one stock loop.

It scores on validation rows, and with --test on test rows too. The side "afterwards" gives AdamW's
model a posterior once it is trained. --fine-tune starts from a model of mirror images, and takes
1,000 rows. --timing times a whole step beside fused AdamW's.
"""

import argparse
import copy
import gzip
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import gvi

ROWS, BATCH = 10_000, 100


class ByRows(nn.Module):
    """Reads an image as a sequence of its rows."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.embed, self.body, self.head = nn.Linear(28, 48), body, nn.Linear(48, 10)
        self.position = nn.Parameter(0.02 * torch.randn(28, 48))

    def forward(self, x: Tensor) -> Tensor:
        h = self.body(self.embed(x) + self.position)
        return self.head(h[0][:, -1] if isinstance(h, tuple) else h.mean(1))


def mlp(*widths: int) -> nn.Module:
    layers = [part for a, b in zip(widths, widths[1:]) for part in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def cnn() -> nn.Module:
    def block(a: int, b: int) -> list[nn.Module]:
        return [nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()]

    return nn.Sequential(nn.Unflatten(1, (1, 28)), *block(1, 16), *block(16, 32), mlp(1568, 64, 10))


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "mlp": lambda: mlp(784, 128, 128, 10),
    "cnn": cnn,
    "lstm": lambda: ByRows(nn.LSTM(48, 48, batch_first=True)),
    "transformer": lambda: ByRows(
        nn.TransformerEncoderLayer(48, 4, 96, dropout=0, batch_first=True, norm_first=True)
    ),
    "wide": lambda: mlp(784, 1100, 1100, 10),
}


class LowRank(nn.Module):
    """LoRA (Hu et al. 2022) on one frozen layer."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.layer = layer.requires_grad_(False)
        self.down = nn.Linear(layer.in_features, 8, bias=False)
        self.up = nn.Linear(8, layer.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x) + self.up(self.down(x))


def pretrained(kind: str, x: Tensor, y: Tensor, way: str) -> nn.Module:
    model = NETWORKS[kind]()
    train(model, torch.optim.AdamW(model.parameters(), 3e-3), nn.CrossEntropyLoss(), x, y, 2000)
    if way == "lora":
        for part in list(model.requires_grad_(False).modules()):
            for name, child in part.named_children():
                if type(child) is nn.Linear:
                    setattr(part, name, LowRank(child))
    return model


def read(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    def cells(name: str, skip: int) -> Tensor:
        return torch.tensor(np.frombuffer(gzip.open(folder / name).read(), np.uint8, offset=skip))

    images = cells(f"{part}-images-idx3-ubyte.gz", 16).view(-1, 28, 28) / 255
    return images, cells(f"{part}-labels-idx1-ubyte.gz", 8).long()


def train(
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    loss: Callable[..., Tensor],
    x: Tensor,
    y: Tensor,
    steps: int,
    batch: int = BATCH,
) -> None:
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for rows in torch.randint(len(y), (steps, batch)):
        loss(model(x[rows]), y[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()


def scores(logits: Tensor, y: Tensor) -> str:
    """Of `[draws, rows, classes]`."""
    p = logits.softmax(2).mean(0)
    nll = -p[range(len(y)), y].clamp(min=1e-12).log().mean()
    return f"accuracy {(p.argmax(1) == y).float().mean():.4f} NLL {nll:.3f}"


def time_steps(kind: str, x: Tensor, y: Tensor, steps: int) -> None:
    models = NETWORKS[kind](), NETWORKS[kind]()
    optimisers = (
        gvi.NaturalGradient(models[0].parameters(), lr=1e-3, rows=ROWS),
        torch.optim.AdamW(models[1].parameters(), fused=True),
    )
    seconds = np.zeros((9, 2))
    for turn, side in np.ndindex(9, 2):
        start = time.perf_counter()
        train(models[side], optimisers[side], nn.functional.cross_entropy, x, y, steps, 128)
        seconds[turn, side] = (time.perf_counter() - start) / steps
    ours, theirs = 1000 * np.median(seconds, 0)
    print(f"{kind}: {ours:.2f} ms against AdamW's {theirs:.2f}, a ratio of {ours / theirs:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("kinds", type=lambda text: text.split(","))
    parser.add_argument("steps", type=int)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--sides", nargs="+", default=["gvi", "adamw"])
    parser.add_argument("--rates", type=float, nargs="+", default=[1e-3, 3e-3, 1e-2])
    parser.add_argument("--wrong", type=float, default=0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--fine-tune", choices=["full", "lora"])
    for flag in "--test", "--timing":
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    x, y = read(args.data, "train")
    held_out = {"validation": (x[-5000:], y[-5000:])} | (
        {"test": read(args.data, "t10k")} if args.test else {}
    )
    earlier = x[ROWS:-5000].flip(2), y[ROWS:-5000]  # mirror images, to pretrain on
    x, y = (
        x[:ROWS],
        torch.where(torch.rand(ROWS) < args.wrong, torch.randint(10, (ROWS,)), y[:ROWS]),
    )
    if args.fine_tune:
        x, y = x[:1000], y[:1000]
    for kind in args.kinds:
        start = pretrained(kind, *earlier, args.fine_tune) if args.fine_tune else None
        if args.timing:
            time_steps(kind, x, y, args.steps)
            continue
        for side, rate in ((side, rate) for side in args.sides for rate in args.rates):
            torch.manual_seed(0)
            model, loss = copy.deepcopy(start) or NETWORKS[kind](), nn.CrossEntropyLoss()
            served: dict[str, Callable[[Tensor], Tensor]]
            if side == "gvi":
                optimiser = gvi.NaturalGradient(
                    model.parameters(), lr=rate, rows=len(y), steps=args.steps
                )
                train(
                    model,
                    optimiser,
                    gvi.Loss("gamma:1.5", classes=10) if args.wrong else loss,
                    x,
                    y,
                    args.steps,
                )
                served = {
                    f"gvi (weight {optimiser.divergence_weight:.2g})": optimiser.posterior(
                        model, x[:1000]
                    )
                }
            else:
                train(model, torch.optim.AdamW(model.parameters(), rate), loss, x, y, args.steps)
                served = {side: lambda rows: model.eval()(rows).detach()[None]}
                if side == "afterwards":
                    served["adamw"] = served[side]
                    served[side] = gvi.Posterior.of_trained(
                        model, loss, list(zip(x.split(BATCH), y.split(BATCH)))
                    )
            for name, outputs in served.items():
                figures = (f"{part} {scores(outputs(a), b)}" for part, (a, b) in held_out.items())
                print(kind, args.steps, args.wrong, name, rate, *figures, flush=True)


if __name__ == "__main__":
    main()
