"""The race as Markdown."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from .measure import INSTRUCTION_OPS, Figures, Race, Row

BASE = "cucache-segments"

# Each figure's heading and format.
COLUMNS = {
    "ns_per_op": ("ns/op", ",.1f"),
    "cuda_calls_per_op": ("CUDA calls/op", ".3f"),
    "instructions_per_op": ("Instructions/op", ",.0f"),
    "held_ratio": ("Held/live", ".3f"),
    "min_capacity_ratio": ("Min capacity/live", ".3f"),
    "driver_calls": ("Driver calls", ",.0f"),
}


def plain(text: str) -> str:
    """Keeps a user's text from being read as Markdown, HTML or a link."""
    marks = r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?! )|(?<=www)\."
    return re.sub(marks, r"\\\g<0>", " ".join(text.split()))


def table(head: Sequence[str], rows: Iterable[Sequence[str]], names: int = 1) -> str:
    """The first `names` columns are text, and the rest are numbers."""
    rule = ["---"] * names + ["---:"] * (len(head) - names)
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *rows])


def label(device: str, host: str, runs: int) -> str:
    where = (
        "**Simulated**: no GPU was used, and CUDA calls return at once"
        if device == "simulated"
        else f"**Measured on a GPU**: {plain(device)}"
    )
    return textwrap.fill(
        f"{where}. The host is {plain(host)}. "
        f"Each time is the best of {runs} interleaved run{'s' * (runs > 1)}.",
        100,
    )


def cell(figures: Figures, figure: str) -> str:
    return format(figures[figure], COLUMNS[figure][1]) if figure in figures else "–"


def ratio(row: Row, contestant: str, base: str) -> str:
    """How many times as long `contestant` took as `base`."""
    slow, fast = (row.get(name, {}).get("ns_per_op") for name in (contestant, base))
    return f"{slow / fast:.1f}×" if slow and fast else "–"


def measured(rows: Iterable[Row]) -> list[str]:
    found = {figure for row in rows for figures in row.values() for figure in figures}
    return [figure for figure in COLUMNS if figure in found]


def summary(means: Row) -> str:
    figures = measured([means])
    bases = [name for name in (BASE, "cucache-mapped") if name in means]
    head = [COLUMNS[figure][0] for figure in figures]
    head[1:1] = [f"Time ÷ {base.removeprefix('cucache-')}" for base in bases]
    rows = []
    for contestant in means:
        cells = [cell(means[contestant], figure) for figure in figures]
        cells[1:1] = [ratio(means, contestant, base) for base in bases]
        rows.append([contestant, *cells])
    return table(["Contestant", *head], rows)


def by_contestant(corner: str, rows: dict[str, Row], figure: str) -> str:
    contestants = list(dict.fromkeys(name for row in rows.values() for name in row))

    def entry(row: Row, name: str) -> str:
        text = cell(row.get(name, {}), figure)
        if figure == "ns_per_op" and name != BASE and name in row and BASE in row:
            text += f" ({ratio(row, name, BASE)})"
        return text

    return table(
        [corner, *contestants],
        (
            [plain(title), *(entry(row, name) for name in contestants)]
            for title, row in rows.items()
        ),
    )


def size(count: int) -> str:
    unit = min((count.bit_length() - 1) // 10, 3)
    return f"{count >> 10 * unit} {('B', 'KiB', 'MiB', 'GiB')[unit]}"


def heading(figure: str) -> str:
    return COLUMNS[figure][0] + {
        "ns_per_op": " (in brackets, the time ÷ segments)",
        "instructions_per_op": f", over the first {INSTRUCTION_OPS:,} operations",
    }.get(figure, "")


def markdown(race: Race) -> str:
    where = plain(race.device)
    parts = [label(race.device, race.host, race.runs)]
    if notes := race.notes + race.failures:
        parts.append("\n".join(f"- {plain(note)}" for note in notes))
    count = len(race.traces)
    parts += [
        f"### Geometric means over {count} trace{'s' * (count != 1)} ({where})",
        summary(race.means),
        "![Speed against memory](race.svg)",
        f"### Each trace ({where})",
        table(
            ["Trace", "What is replayed"],
            ([plain(name), plain(text)] for name, text in race.about_traces.items()),
            names=2,
        ),
    ]
    for figure in measured(race.traces.values()):
        parts += [f"{heading(figure)}:", by_contestant("Trace", race.traces, figure)]
    pairs = {size(int(count)): row for count, row in race.pairs.items()}
    parts.append(f"### The hot pair ({where})")
    for figure in measured(pairs.values()):
        parts += [f"{heading(figure)}:", by_contestant("Size", pairs, figure)]
    return "\n\n".join(parts) + "\n"
