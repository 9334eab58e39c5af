"""Checks that the docs quote the examples as they are, and that their links lead somewhere."""

import re
import sys
import textwrap
from pathlib import Path

pages = {page: page.read_text() for page in [*Path().glob("*.md"), *Path("docs").glob("*.md")]}
prose = {page.resolve(): re.sub(r"(?s)```.*?```", "", text) for page, text in pages.items()}


def anchors(page: Path) -> list[str]:
    headings = re.findall(r"(?m)^#+ (.*)", prose.get(page.resolve(), ""))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


problems = []
for page, text in prose.items():
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", text):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            problems.append(f"{page} links to {name}#{anchor}, which does not exist")
for example in Path("experiments/examples").glob("*.cpp"):
    for part in re.split(r" *// docs: \w+\n", example.read_text())[1::2]:
        if not any(textwrap.dedent(part) in text for text in pages.values()):
            problems.append(f"no page quotes a marked part of {example}")
sys.exit("\n".join(problems) or 0)
