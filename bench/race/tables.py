"""The race as Markdown."""

from collections.abc import Callable, Iterable

from .figures import PRICE_SCALES, PUBLISHED, THREAD_FORMS, Race, Row, is_way_in
from .markdown import ABSENT, label, listed, paragraph, plain, table

# A column gives the text of its cell for any contestant.
Column = Callable[[str], str]

# The format of a figure, by the end of its name.
FORMATS = {
    "ns_per_op": ",.1f",
    "cuda_calls_per_op": ".3f",
    "instructions_per_op": ",.0f",
    "_ratio": ".3f",
    "warm_driver_calls": ",.1f",
    "driver_calls": ",.0f",
    "stalls_per_1000_ops": ",.2f",
    "waits_per_100_frees": ".2f",
}
# Each source, and the peer that takes its memory in the same way.
COUNTERPARTS = {"cucache-segments": "pytorch", "cucache-mapped": "pytorch-expandable"}
PASSES = {"first pass": "", "warm": "warm_"}


def column(row: Row, figure: str) -> Column:
    form = next(form for end, form in FORMATS.items() if figure.endswith(end))

    def cell(contestant: str) -> str:
        value = row.get(contestant, {}).get(figure)
        return ABSENT if value is None else format(value, form)

    return cell


def grid(contestants: Iterable[str], columns: dict[str, Column]) -> str:
    """A row for each contestant, without the rows and columns that are empty."""
    names = [n for n in contestants if any(c(n) != ABSENT for c in columns.values())]
    shown = {h: c for h, c in columns.items() if any(c(n) != ABSENT for n in names)}
    rows = [[name, *(cell(name) for cell in shown.values())] for name in names]
    return table(["Contestant", *shown], rows) if rows else ""


def means_grid(race: Race, figures: dict[str, str]) -> str:
    return grid(race.means, {h: column(race.means, f) for h, f in figures.items()})


def speed_against(race: Race, rival: str | None, figure: str) -> Column:
    def cell(contestant: str) -> str:
        own, other = (
            race.means.get(n or "", {}).get(figure) for n in (contestant, rival)
        )
        return f"{other / own:.2f}×" if own and other else ABSENT

    return cell


def time(race: Race) -> list[str]:
    columns, sentences = {}, []
    kind = "Priced ns/op" if race.device == "simulated" else "ns/op"
    for title, prefix in PASSES.items():
        figure = race.time_figure(prefix)
        peer = race.fastest_peer(figure)
        columns[f"{kind}, {title}"] = column(race.means, figure)
        columns[f"Speed ÷ fastest peer's, {title}"] = speed_against(race, peer, figure)
        sentences.append(f"The fastest peer ({title}) is `{peer}`." if peer else "")
    if race.device == "simulated":
        for title, prefix in PASSES.items():
            columns[f"Host ns/op, {title}"] = column(race.means, f"{prefix}ns_per_op")
    columns["Instructions/op"] = column(race.means, "instructions_per_op")
    for ours, peer in COUNTERPARTS.items():
        speed = speed_against(race, peer, race.time_figure())(ours)
        if speed != ABSENT:
            sentences.append(
                f"In the first pass `{ours}` is {speed} as fast as `{peer}`."
            )
    if PUBLISHED in race.means:
        sentences.append("`cudaMallocAsync` was not run: its figure is its price.")
    return [grid(race.means, columns), paragraph(*sentences)]


def memory(race: Race) -> list[str]:
    figures = {
        "Held/live": "held_ratio",
        "Min capacity/live": "min_capacity_ratio",
        "Driver calls": "driver_calls",
        "Held/live, ten passes": "warm_held_ratio",
        "Held/live, jitter": "jitter_held_ratio",
    }
    return [means_grid(race, figures)]


def calls(race: Race) -> list[str]:
    columns = {
        "CUDA calls/op": "cuda_calls_per_op",
        "Driver calls, warm": "warm_driver_calls",
        "Stalls/1,000 ops, first pass": "stalls_per_1000_ops",
        "Stalls/1,000 ops, warm": "warm_stalls_per_1000_ops",
        "Waits/100 frees, first pass": "waits_per_100_frees",
        "Waits/100 frees, warm": "warm_waits_per_100_frees",
    }
    return [means_grid(race, columns)]


def threads(race: Race) -> list[str]:
    def compared(contestant: str, form: str, figure: str) -> str:
        means, own = race.means[contestant], f"{form}_{figure}"
        text = column(race.means, own)(contestant)
        if own in means and figure in means:
            text += f" ({means[own] / means[figure] - 1:+.1%})"
        return text

    figures = ("held_ratio", "min_capacity_ratio", "driver_calls")
    rows = [
        [
            *(form, name),
            *(compared(name, form, figure) for figure in figures),
            f"{max(held):.3f}",
        ]
        for form in THREAD_FORMS
        for name in race.means
        if (held := race.values(name, f"{form}_held_ratio"))
    ]
    head = ["Held/live", "Min capacity/live", "Driver calls", "Worst trace's held/live"]
    return [
        table(["Form", "Contestant", *head], rows, names=2) * bool(rows),
        "In brackets is the change from one thread." * bool(rows),
    ]


def describe_swaps(race: Race, title: str, prefix: str) -> str:
    """Which allocators change places when the memory prices move."""

    def order(priced: str) -> list[str]:
        ranking = race.ranking(f"{prefix}{priced}_ns_per_op")
        return [name for name in ranking if not is_way_in(name)]

    usual = order("priced")
    sentences = []
    for priced, scale in PRICE_SCALES.items():
        moved = order(priced)
        for place, name in enumerate(moved):
            ahead = usual[: usual.index(name)]
            if passed := [f"`{other}`" for other in ahead if other in moved[place:]]:
                sentences.append(f"At × {scale:g}, `{name}` passes {listed(passed)}.")
    verdict = "changes" if sentences else "is the same at all three prices"
    opening = f"The ranking of the allocators ({title}) {verdict}."
    return paragraph(opening, *sentences) if usual else ""


def sensitivity(race: Race) -> list[str]:
    def against_peer(figure: str) -> Column:
        time_cell = column(race.means, figure)
        speed_cell = speed_against(race, race.fastest_peer(figure), figure)
        return lambda name: (
            time_cell(name)
            if speed_cell(name) == ABSENT
            else f"{time_cell(name)} ({speed_cell(name)})"
        )

    columns = {
        f"{title.capitalize()}, × {scale:g}": against_peer(
            f"{prefix}{priced}_ns_per_op"
        )
        for title, prefix in PASSES.items()
        for priced, scale in PRICE_SCALES.items()
        if scale != 1
    }
    if not (times := grid(race.means, columns)):
        return []
    swaps = (describe_swaps(race, title, prefix) for title, prefix in PASSES.items())
    return [
        "These are priced ns/op. In brackets is the speed ÷ the fastest peer's.",
        times,
        *swaps,
    ]


def breakdown(race: Race, rows: dict[str, Row], figures: dict[str, str]) -> list[str]:
    """For each figure, a folded table with a column for each of `rows`."""
    tables = {
        title: grid(race.means, {h: column(row, figure) for h, row in rows.items()})
        for title, figure in figures.items()
    }
    return [
        f"<details><summary>{title}</summary>\n\n{text}\n\n</details>"
        for title, text in tables.items()
        if text
    ]


def each_trace(race: Race) -> list[str]:
    about = ([plain(name), plain(text)] for name, text in race.about_traces.items())
    figures = {
        "Priced ns/op, first pass": "priced_ns_per_op",
        "Priced ns/op, warm": "warm_priced_ns_per_op",
        "Host ns/op, first pass": "ns_per_op",
        "Instructions/op": "instructions_per_op",
        "Held/live": "held_ratio",
        "Held/live, backward": "backward_held_ratio",
        "Min capacity/live": "min_capacity_ratio",
        "Driver calls, first pass": "driver_calls",
        "Driver calls, warm": "warm_driver_calls",
        "Driver calls on a nearly full device": "nearly_full_driver_calls",
    }
    rows = {plain(name): row for name, row in race.traces.items()}
    return [
        table(["Trace", "What is replayed"], about, names=2),
        *breakdown(race, rows, figures),
    ]


def hot_pair(race: Race) -> list[str]:
    def size(count: int) -> str:
        unit = min((count.bit_length() - 1) // 10, 3)
        return f"{count >> 10 * unit} {('B', 'KiB', 'MiB', 'GiB')[unit]}"

    rows = {size(int(count)): row for count, row in race.pairs.items()}
    figures = {"Priced ns/op": "priced_ns_per_op", "Host ns/op": "ns_per_op"}
    return breakdown(race, rows, figures)


def report(race: Race, sections: dict[str, list[str]]) -> str:
    count = len(race.traces)
    notes = [f"The means are over {count} trace{'s' * (count != 1)}."]
    parts = [
        label(race.device, race.host, race.runs, race.warm_runs),
        "\n".join(f"- {plain(note)}" for note in notes + race.notes + race.failures),
    ]
    for title, pieces in sections.items():
        if any(pieces):
            parts += [f"### {title} ({plain(race.device)})", *filter(None, pieces)]
    return "\n\n".join(parts) + "\n"


def markdown(race: Race) -> str:
    return report(
        race,
        {
            "Time": time(race),
            "Memory": [*memory(race), "![Speed against memory](race.svg)"],
            "Calls and stalls": calls(race),
            "With threads": threads(race),
            "With other memory prices": sensitivity(race),
            "Each trace": each_trace(race),
            "The hot pair": hot_pair(race),
        },
    )


def summary(race: Race) -> str:
    """The main means alone, for a second set of traces."""
    return report(race, {"Their time": time(race), "Their memory": memory(race)})
