#!/usr/bin/env python3
"""Holds the manual's table of runtime calls against the toolkit's header.

Usage: check_calls.py SOURCE_DIR CUDA_RUNTIME_API_H

Every call that can run out of memory, or whose name says that it has to do with
an allocation, must have a row. The calls that cucache takes over are those of
all rows but the last.
"""

import re
import sys
from fnmatch import fnmatchcase
from pathlib import Path

DOCUMENTED_CALL = re.compile(
    r"/\*\*((?:(?!\*/).)*)\*/\s*(?:#[^\n]*\n\s*)*extern[^;(]*?(cuda\w+)\s*\(", re.DOTALL
)
TELLING_NAME = re.compile(
    "[aA]lloc|Free|Ipc|Attach|Import|Export|Mapped|Launch|Instantiate|Upload|Load"
    "|Host(Register|Get)|SetLimit|MemAdvise|MemRange|Begin.*[cC]apture"
)


def rows(page: str) -> list[list[str]]:
    section = page.split("## The calls that are taken over")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return [re.findall(r"`(cuda[\w*]+)`", cell) for cell in cells]


def problems(source: Path, header: Path) -> list[str]:
    calls = {name: text for text, name in DOCUMENTED_CALL.findall(header.read_text())}
    table = rows((source / "docs/migration.md").read_text())
    code = "".join(
        (source / "allocator" / file).read_text()
        for file in ("adapters/intercepted.h", "report/program.cc")
    )
    handled = set(re.findall(r'(?:X\(|\{")(cuda[A-Za-z0-9]+)', code))
    if len(calls) < 200:
        return [f"only {len(calls)} calls were found in {header}"]

    found = []
    for name, text in calls.items():
        row = next((r for r in table if any(fnmatchcase(name, p) for p in r)), None)
        if row is None:
            if "::cudaErrorMemoryAllocation" in text or TELLING_NAME.search(name):
                found.append(f"{name} has no row")
            elif name in handled:
                found.append(f"{name} is taken over, and has no row")
        elif (name in handled) == (row is table[-1]):
            found.append(f"the manual and the code disagree about {name}")
    found += [
        f"{pattern} names no call"
        for row in table
        for pattern in row
        if pattern not in handled and not any(fnmatchcase(n, pattern) for n in calls)
    ]
    return found


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]), Path(sys.argv[2]))) or None)
