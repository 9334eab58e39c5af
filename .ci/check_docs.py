"""Checks that the docs quote the examples as they are, and that their links lead somewhere."""

import re
import sys
import textwrap
from pathlib import Path

pages = {page: page.read_text() for page in [Path("README.md"), *Path("docs").glob("*.md")]}
problems = [
    f"{page} links to {target}, which does not exist"
    for page, text in pages.items()
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"(?s)```.*?```", "", text))
    if not (page.parent / target).exists()
]
for example in Path("experiments/examples").glob("*.cpp"):
    for part in re.split(r" *// docs: \w+\n", example.read_text())[1::2]:
        if not any(textwrap.dedent(part) in text for text in pages.values()):
            problems.append(f"no page quotes a marked part of {example}")
sys.exit("\n".join(problems) or 0)
