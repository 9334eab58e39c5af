"""tidy.py BUILD_DIR CACHE_DIR [TARGET]: runs clang-tidy on each unit that has changed."""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path.cwd()
BUILD, CACHE = (Path(argument).resolve() for argument in sys.argv[1:3])
TARGET = "".join(f"/{name}.dir/" for name in sys.argv[3:])
SHARED = [".clang-tidy", "environment.yml", ".ci/environment-lint.yml"]


def digest(entry: dict[str, str]) -> str:
    """Hashes the command and the project's files that it read, wherever the checkout is."""
    target = str((Path(entry["directory"]) / entry["output"]).relative_to(BUILD))
    lines = subprocess.check_output(["ninja", "-C", str(BUILD), "-t", "deps", target], text=True)
    paths = {(BUILD / line.strip()).resolve() for line in lines.splitlines() if line[:1] == " "}
    own = sorted(p for p in paths if p.is_relative_to(ROOT) and ".tools" not in p.parts)
    if not own:
        sys.exit(f"{target} has not been built")
    texts = [p.read_text() for p in [*own, *map(Path, SHARED)] if p.suffix != ".pch"]
    text = entry["command"] + "".join(texts)
    return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


def check(entry: dict[str, str]) -> bool:
    stamp = CACHE / digest(entry)
    if stamp.exists():
        return True
    command = [
        "clang-tidy",
        "--quiet",
        "--config-file=.clang-tidy",
        "-p",
        str(BUILD),
        entry["file"],
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    units = {
        e["file"]: e for e in entries if "cmake_pch" not in e["file"] and TARGET in e["output"]
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(check, units.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} units are clean")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
