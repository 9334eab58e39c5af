"""Checks that no folders include each other in a cycle, and that no include uses ".."."""

import graphlib
import re
import sys
from collections import defaultdict
from pathlib import Path

ROOTS = [Path("include"), Path("src"), Path("src/cli"), Path("models"), Path("python")]


def group(path: Path) -> Path:
    """A file's folder. The headers directly in include/gvi span layers, so stand alone."""
    return path if path.parent == Path("include/gvi") else path.parent


uses: dict[Path, set[Path]] = defaultdict(set)
for file in {file for root in ROOTS for file in root.rglob("*.[ch]pp")}:
    for name in re.findall(r'#include "(.+)"', file.read_text()):
        if ".." in name:
            sys.exit(f"{file} includes {name}, which goes around the layers' fences")
        header = next(root / name for root in [file.parent, *ROOTS] if (root / name).exists())
        uses[group(file)] |= {group(header)} - {group(file)}
try:
    graphlib.TopologicalSorter(uses).prepare()
except graphlib.CycleError as error:
    sys.exit("an include cycle: " + " <- ".join(map(str, error.args[1])))
