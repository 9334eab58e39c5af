import io
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test is seeded, and has a folder of its own that holds the bundled data."""
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def run(program, *arguments):
    done = subprocess.run(
        [ROOT / "build/bin" / program, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def command_table(*arguments):
    return pd.read_csv(io.StringIO(run("gvi", *arguments)), keep_default_na=False)


def doc_samples(page="python.md"):
    return re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / page).read_text())


@pytest.fixture
def sales():
    """A frame with every kind of column, holes included, and targets that depend on them."""
    random, rows = np.random.default_rng(0), 300
    x = pd.DataFrame(
        {
            "size": random.normal(size=rows),
            "stock": pd.array(random.integers(9, size=rows), dtype="Int64"),
            "colour": random.choice(["red", "Green", "blue, dark"], rows),
            "grade": pd.Categorical(random.choice([10, 20, 30], rows)),
            "open": random.random(rows) < 0.5,
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(700, size=rows), "D"),
            "seen": pd.date_range("2024-03-01", periods=rows, freq="7h", tz="Europe/Paris"),
            "cost": [f"${value:,.2f}" for value in random.uniform(5, 2000, rows)],
        }
    )
    y = 2 * x["size"] + (x.colour == "red") + x.open + 0.3 * random.normal(size=rows)
    for k, name in enumerate(["size", "stock", "colour", "day", "seen"]):
        x.loc[k::40, name] = None
    return x, y.rename("revenue")
