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


def joined(examples: list[dict[str, str]]) -> str:
    """Writes the examples as one unit, each in a namespace, and returns its folder."""
    folder = BUILD / "tidy"
    folder.mkdir(exist_ok=True)
    sources = sorted(ROOT.glob("experiments/examples/*.cpp"))
    lines = [line for s in sources for line in s.read_text().splitlines() if line[:8] == "#include"]
    lines = list(dict.fromkeys(lines))
    lines += [f'namespace {s.stem}_example {{\n#include "{s}"\n}}' for s in sources]
    lines.insert(0, '#pragma clang diagnostic ignored "-Wreturn-type"')  # for each main
    (folder / "examples.cpp").write_text("\n".join(lines))
    first, file = examples[0], str(folder / "examples.cpp")
    entry = first | {"file": file, "command": first["command"].replace(first["file"], file)}
    (folder / "compile_commands.json").write_text(json.dumps([entry]))
    return str(folder)


def check(entries: list[dict[str, str]]) -> bool:
    stamp = CACHE / hashlib.sha256("".join(map(digest, entries)).encode()).hexdigest()
    if stamp.exists():
        return True
    folder = joined(entries) if len(entries) > 1 else str(BUILD)
    file = f"{folder}/examples.cpp" if len(entries) > 1 else entries[0]["file"]
    command = ["clang-tidy", "--quiet", "--config-file=.clang-tidy", "-p", folder, file]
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
    examples = [e for e in units.values() if "gvi_example_" in e["output"]]
    groups = [[e] for e in units.values() if e not in examples] + [examples] * bool(examples)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(check, groups))
    print(f"clang-tidy: {sum(results)} of {len(results)} units are clean")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
