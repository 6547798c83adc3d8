"""Pieces of Markdown that every report uses."""

import re
import textwrap
from collections.abc import Iterable, Sequence

ABSENT = "–"


def plain(text: str) -> str:
    """Keeps a user's text from being read as Markdown, HTML or a link."""
    marks = r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?! )|(?<=www)\."
    return re.sub(marks, r"\\\g<0>", " ".join(text.split()))


def paragraph(*sentences: str) -> str:
    text = " ".join(filter(None, sentences))
    return textwrap.fill(text, 120, break_on_hyphens=False, break_long_words=False)


def table(head: Sequence[str], rows: Iterable[Sequence[str]], names: int = 1) -> str:
    """The first `names` columns are text, and the rest are numbers."""
    rule = ["---"] * names + ["---:"] * (len(head) - names)
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *rows])


def label(device: str, host: str, runs: int, warm_runs: int = 0) -> str:
    where = (
        "**Simulated**: CUDA's calls return at once, and priced times are modelled"
        if device == "simulated"
        else f"**Measured on a GPU**: {plain(device)}"
    )
    return paragraph(
        f"{where}. The host is {plain(host)}.",
        "Each host time is "
        + (f"the best of {runs} interleaved runs" if runs > 1 else "from one run")
        + (f", or of {warm_runs} when warm." if warm_runs and runs > 1 else "."),
    )
