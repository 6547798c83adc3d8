"""The race as Markdown."""

from collections.abc import Callable, Iterable

from .figures import (
    EVENT_SCALES,
    KERNELS,
    PRICE_SCALES,
    PUBLISHED,
    THREAD_FORMS,
    Race,
    Row,
)
from .markdown import ABSENT, label, paragraph, plain, table

# A column gives the text of its cell for any contestant.
Column = Callable[[str], str]

# The format of a figure, by the end of its name.
FORMATS = {
    "ns_per_op": ",.1f",
    "cuda_calls_per_op": ".3f",
    "instructions_per_op": ",.0f",
    "_ratio": ".3f",
    "warm_driver_calls": ",.1f",
    "jitter_driver_calls": ",.1f",
    "driver_calls": ",.0f",
    "failures": ",.0f",
    "stalls_per_1000_ops": ",.2f",
    "waits_per_100_frees": ".2f",
}
PASSES = {"first pass": "", "warm": "warm_", "jittered": "jitter_"}


def column(row: Row, figure: str, form: str = "") -> Column:
    form = form or next(form for end, form in FORMATS.items() if figure.endswith(end))

    def cell(contestant: str) -> str:
        value = row.get(contestant, {}).get(figure)
        return ABSENT if value is None else format(value, form)

    return cell


def bracketed(main: Column, aside: Column) -> Column:
    def cell(contestant: str) -> str:
        text, more = main(contestant), aside(contestant)
        return text if ABSENT in (text, more) else f"{text} ({more})"

    return cell


def mean_and_worst(race: Race, figure: str, form: str = "") -> Column:
    worsts = race.worsts if len(race.traces) > 1 else {}
    return bracketed(column(race.means, figure, form), column(worsts, figure, form))


def grid(contestants: Iterable[str], columns: dict[str, Column]) -> str:
    """A row for each contestant, without the rows and columns that are empty."""
    names = [n for n in contestants if any(c(n) != ABSENT for c in columns.values())]
    shown = {h: c for h, c in columns.items() if any(c(n) != ABSENT for n in names)}
    rows = [[name, *(cell(name) for cell in shown.values())] for name in names]
    return table(["Contestant", *shown], rows) if rows else ""


def means_grid(race: Race, figures: dict[str, str]) -> str:
    return grid(race.means, {h: mean_and_worst(race, f) for h, f in figures.items()})


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio >= 0.1 else 3}f}×"


def speed(race: Race, figure: str) -> Column:
    """Over the fastest peer's."""
    rival = race.means.get(race.fastest_peer(figure) or "", {}).get(figure)

    def cell(contestant: str) -> str:
        own = race.means[contestant].get(figure)
        return times(rival / own) if own and rival else ABSENT

    return cell


def speeds(race: Race) -> list[str]:
    def worst(figure: str) -> Column:
        def cell(contestant: str) -> str:
            ratio = race.worst_speed(contestant, figure)
            return times(ratio) if ratio and len(race.traces) > 1 else ABSENT

        return cell

    columns, sentences = {}, []
    for title, prefix in PASSES.items():
        figure = race.time_figure(prefix)
        columns[title.capitalize()] = bracketed(speed(race, figure), worst(figure))
        if peer := race.fastest_peer(figure):
            sentences.append(f"The fastest peer ({title}) is `{peer}`.")
    if PUBLISHED in race.means:
        sentences.append("`cudaMallocAsync` was not run: its figure is its price.")
    return [grid(race.means, columns), paragraph(*sentences)]


def time(race: Race) -> list[str]:
    kind = "Priced ns/op" if race.device == "simulated" else "ns/op"
    figures = {f"{kind}, {t}": race.time_figure(p) for t, p in PASSES.items()}
    if race.device == "simulated":
        figures |= {f"Host ns/op, {t}": f"{p}ns_per_op" for t, p in PASSES.items()}
    return [means_grid(race, figures | {"Instructions/op": "instructions_per_op"})]


def step(race: Race) -> list[str]:
    figures = {f"{t} kernels": f"step_{name}_ratio" for name, t in KERNELS.items()}
    return [means_grid(race, figures)]


def memory(race: Race) -> list[str]:
    figures = {
        "Held/live": "held_ratio",
        "Min capacity/live": "min_capacity_ratio",
        "Driver calls": "driver_calls",
        "Held/live, ten passes": "warm_held_ratio",
        "Held/live, ten jittered passes": "jitter_held_ratio",
    }
    return [means_grid(race, figures)]


def calls(race: Race) -> list[str]:
    columns = {
        "CUDA calls/op": "cuda_calls_per_op",
        "Driver calls, warm": "warm_driver_calls",
        "Driver calls, jittered": "jitter_driver_calls",
        "Stalls/1,000 ops, first pass": "stalls_per_1000_ops",
        "Stalls/1,000 ops, warm": "warm_stalls_per_1000_ops",
        "Waits/100 frees, first pass": "waits_per_100_frees",
        "Waits/100 frees, warm": "warm_waits_per_100_frees",
        "Waits/100 frees, jittered": "jitter_waits_per_100_frees",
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


def sweep(race: Race, figures: dict[str, str]) -> list[str]:
    columns = {
        title: bracketed(column(race.means, figure), speed(race, figure))
        for title, figure in figures.items()
    }
    text = grid(race.means, columns)
    key = "These are priced ns/op. In brackets is the speed ÷ the fastest peer's."
    return [key, text] if text else []


def memory_prices(race: Race) -> list[str]:
    figures = {
        f"{title.capitalize()}, × {scale:g}": f"{prefix}{priced}_ns_per_op"
        for title, prefix in PASSES.items()
        for priced, scale in PRICE_SCALES.items()
        if scale != 1
    }
    return sweep(race, figures)


def event_prices(race: Race) -> list[str]:
    scales = [(scale, name) for name, scale in EVENT_SCALES.items()]
    figures = {
        f"Jittered, × {scale:g}": f"jitter_{name}_ns_per_op"
        for scale, name in sorted([*scales, (1, "priced")])
    }
    return sweep(race, figures)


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
        "Priced ns/op, jittered": "jitter_priced_ns_per_op",
        "Modelled step, sized kernels": "step_sized_ratio",
        "Waits/100 frees, warm": "warm_waits_per_100_frees",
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
    notes = [f"Means are over {count} workloads. In brackets is the worst of them."]
    notes *= count > 1
    parts = [
        label(race.device, race.host, race.runs, race.warm_runs),
        "\n".join(f"- {plain(note)}" for note in notes + race.notes + race.failures),
    ]
    for title, pieces in sections.items():
        if any(pieces):
            parts += [f"### {title} ({plain(race.device)})", *filter(None, pieces)]
    return "\n\n".join(filter(None, parts)) + "\n"


def whole(race: Race) -> str:
    return report(
        race,
        {
            "Speed ÷ the fastest peer's": speeds(race),
            "Time": time(race),
            "Modelled step ÷ a costless allocator's": step(race),
            "Memory": [*memory(race), "![Speed against memory](race.svg)"],
            "Calls and stalls": calls(race),
            "With threads": threads(race),
            "With other prices for events": event_prices(race),
            "With other prices for memory": memory_prices(race),
            "Each trace": each_trace(race),
            "The hot pair": hot_pair(race),
        },
    )


def summary(race: Race) -> str:
    """The main means alone, for a second set of traces."""
    return report(
        race,
        {
            "Their speed ÷ the fastest peer's": speeds(race),
            "Their time": time(race),
            "Their modelled step": step(race),
            "Their memory": memory(race),
        },
    )


def endurance(race: Race, subject: str) -> str:
    """For workloads on which a contestant may run out of memory."""

    def ran_out(contestant: str) -> str:
        failures = race.values(contestant, "failures")
        return str(sum(map(bool, failures))) if failures else ABSENT

    columns = {
        "Held/live": mean_and_worst(race, "held_ratio"),
        "Workloads on which it ran out of memory": ran_out,
        "Stalls/1,000 ops": mean_and_worst(race, "stalls_per_1000_ops"),
    }
    figures = {
        "Held/live": "held_ratio",
        "Requests that failed": "failures",
        "Priced ns/op": "priced_ns_per_op",
        "Stalls/1,000 ops": "stalls_per_1000_ops",
    }
    each = breakdown(race, {plain(n): row for n, row in race.traces.items()}, figures)
    return report(race, {f"On {subject}": [grid(race.means, columns), *each]})


REPORTS: dict[str, Callable[[Race], str]] = {
    "race": whole,
    "generated": lambda race: endurance(race, "the generated workloads"),
    "pytorch": lambda race: endurance(race, "the recordings"),
    "public": summary,
}
