#!/usr/bin/env python3
"""Checks that a page shows only lines that the tests compile or run.

Usage: check_snippets.py SOURCE_DIR PAGE...

Each code block follows a comment that names its file, <!-- from: PATH -->. Each
of its paragraphs must be consecutive lines of that file, indentation apart.
Or it follows <!-- run: WHEN -->, and consumers.sh runs the block itself.
"""

import re
import sys
from pathlib import Path

BLOCK = re.compile(
    r"(?:<!-- (from|run): ([^\n]+) -->\n)?^```\w*\n(.*?)^```$", re.DOTALL | re.MULTILINE
)


def lines(text: str) -> str:
    return "\n" + "".join(line.strip() + "\n" for line in text.splitlines())


def problems(source: Path, page: str) -> list[str]:
    blocks = BLOCK.findall((source / page).read_text())
    found = [] if blocks else [f"{page} has no code"]
    for how, origin, code in blocks:
        if how == "run":
            continue
        if not origin:
            found.append(f"{page} does not say where this is from:\n{code}")
            continue
        compiled = lines((source / origin).read_text())
        found += [
            f"{page} shows what {origin} does not have:\n{paragraph}"
            for paragraph in code.split("\n\n")
            if lines(paragraph) not in compiled
        ]
    return found


if __name__ == "__main__":
    report = [
        text for page in sys.argv[2:] for text in problems(Path(sys.argv[1]), page)
    ]
    sys.exit("\n".join(report) or None)
