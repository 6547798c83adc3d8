"""Stream forms, threads, live blocks and recording, as Markdown."""

import statistics
from typing import Any

from .figures import describe_failures
from .markdown import label, plain, table
from .measure import describe_host
from .runner import Name, RaceError, Results, Runner, say

Family = dict[Name, dict[str, Any]]


def family(results: Results, name: str) -> Family:
    return {key[1:]: run for key, run in results.counters.items() if key[0] == name}


def ns(run: dict[str, Any]) -> float:
    return float(run["time/op"]) * 1e9


def counter(run: dict[str, Any], name: str, form: str) -> str:
    return format(run[name], form) if name in run else "–"


def speed_up(runs: Family, key: Name) -> str:
    """Against CUB, used in the same way."""
    *threads, form = key
    if form.startswith("cub"):
        return "–"
    rival = "cub-stream" if form in ("Stream", "raw-stream") else "cub-no-stream"
    return f"{ns(runs[(*threads, rival)]) / ns(runs[key]):.1f}×"


def forms(runs: Family) -> str:
    return table(
        ["Form", "Host ns/op", "Speed ÷ CUB's", "CUDA calls/op"],
        (
            [
                *key,
                f"{ns(run):.1f}",
                speed_up(runs, key),
                counter(run, "cuda_calls/op", ".2f"),
            ]
            for key, run in runs.items()
        ),
    )


def threads(runs: Family) -> str:
    head = ["Million ops/s", "Speed ÷ CUB's", "Fences and waits/1,000 ops"]
    return table(
        ["Threads", "Form", *head],
        (
            [
                *key,
                f"{1e3 / ns(run):.1f}",
                speed_up(runs, key),
                counter(run, "fences+waits/1000op", ".3f"),
            ]
            for key, run in runs.items()
        ),
        names=2,
    )


def live_blocks(runs: Family) -> str:
    head = ["ns/op", "Time ÷ a thousand's", "Heap B/block", "Statistics' B/block"]
    return table(
        ["Source", "Live blocks", "Replaced", *head],
        (
            [
                source,
                f"{int(blocks):,}",
                pattern,
                f"{ns(run):.1f}",
                f"{ns(run) / ns(runs[source, '1000', 'any']):.1f}×",
                counter(run, "heap/block", ".0f"),
                counter(run, "bookkeeping/block", ".0f"),
            ]
            for (source, blocks, pattern), run in runs.items()
        ),
        names=3,
    )


def recording(runs: Family) -> str:
    off, on = (
        {key[0]: ns(run) for key, run in runs.items() if key[1] == state}
        for state in ("off", "on")
    )
    rows = [(plain(trace), off[trace], on[trace]) for trace in off]
    mean = statistics.geometric_mean
    rows.append(("Geometric mean", mean(off.values()), mean(on.values())))
    return table(
        ["Trace", "Off, ns/op", "On, ns/op", "Added"],
        ([name, f"{a:.1f}", f"{b:.1f}", f"{b - a:.1f}"] for name, a, b in rows),
    )


SECTIONS = {
    "form": ("Stream forms", forms),
    "threads": ("Threads", threads),
    "live": ("Live blocks", live_blocks),
    "recording": ("Recording", recording),
}


def run_scaling(runner: Runner, runs: int) -> str:
    say(f"timing each case {runs} times")
    results = runner.run(f"^({'|'.join(SECTIONS)})/", runs, seconds=0.02)
    if results.errors:
        raise RaceError("\n".join(describe_failures(results)))
    device = results.context["device"]
    parts = [label(device, describe_host(runner, results), runs)]
    for name, (title, render) in SECTIONS.items():
        parts += [f"### {title} ({plain(device)})", render(family(results, name))]
    return "\n\n".join(parts) + "\n"
