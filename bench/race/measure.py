"""The race itself: every figure for every contestant and trace."""

import json
import re
import shutil
import statistics
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from .runner import RaceError, Results, Runner, say

INSTRUCTION_OPS = 100_000
# Valgrind has too few addresses for PyTorch to reserve on a larger device.
INSTRUCTION_DEVICE = "24GiB"
TIMED_FUNCTION = "cucache_bench_timed"

# From allocator-bench's counters to the names in race.json.
FIGURES = {
    "time/op": "ns_per_op",
    "cuda_calls/op": "cuda_calls_per_op",
    "held/live": "held_ratio",
    "min_capacity/live": "min_capacity_ratio",
    "driver_calls": "driver_calls",
}

Figures = dict[str, float]
Row = dict[str, Figures]  # By contestant.


@dataclass
class Race:
    """What race.json holds. A figure that was not measured is absent."""

    device: str  # "simulated", or a GPU's name.
    host: str
    runs: int
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    about_traces: dict[str, str] = field(default_factory=dict)
    traces: dict[str, Row] = field(default_factory=dict)
    means: Row = field(default_factory=dict)
    pairs: dict[str, Row] = field(default_factory=dict)  # By size in bytes.

    def take(self, results: Results) -> None:
        for (family, row, contestant), counters in results.counters.items():
            table = self.pairs if family == "pair" else self.traces
            figures = table.setdefault(row, {}).setdefault(contestant, {})
            for counter, figure in FIGURES.items():
                if counter in counters:
                    scale = 1e9 if counter == "time/op" else 1
                    figures[figure] = counters[counter] * scale
        self.failures += describe_failures(results)


def describe_failures(results: Results) -> list[str]:
    return [f"{'/'.join(name)} failed: {why}" for name, why in results.errors.items()]


def describe_host(runner: Runner, results: Results) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    text = f"{results.context['num_cpus']} cores of {model[1] if model else 'a CPU'}"
    listing = (runner.build / "meson-info/intro-buildoptions.json").read_text()
    options = {option["name"]: option["value"] for option in json.loads(listing)}
    if options["optimization"] not in ("2", "3") or options["b_sanitize"] != "none":
        text += ", in a build that is not meant for timing"
    return text


def geometric_means(traces: dict[str, Row]) -> Row:
    """Of each figure that a contestant has for every trace."""
    means: Row = {}
    for contestant, figures in next(iter(traces.values()), {}).items():
        means[contestant] = {}
        for figure in figures:
            values = [row.get(contestant, {}).get(figure, 0) for row in traces.values()]
            if all(values):
                means[contestant][figure] = statistics.geometric_mean(values)
    return means


def count_instructions(race: Race, runner: Runner, pattern: str) -> None:
    """Callgrind writes a numbered file after each timed replay."""
    with tempfile.TemporaryDirectory() as scratch:
        results = runner.run(
            pattern,
            flags=[f"--max_ops={INSTRUCTION_OPS}", f"--capacity={INSTRUCTION_DEVICE}"],
            under=[
                *("valgrind", "--quiet", "--tool=callgrind"),
                f"--callgrind-out-file={scratch}/replay",
                f"--toggle-collect={TIMED_FUNCTION}",
                f"--dump-after={TIMED_FUNCTION}",
            ],
        )
        dumps = len(list(Path(scratch).glob("replay.*")))
        if dumps != len(results.counters):
            raise RaceError(f"{len(results.counters)} replays gave {dumps} counts")
        race.notes += [f"Under valgrind, {text}" for text in describe_failures(results)]
        for number, (name, counters) in enumerate(results.counters.items(), 1):
            dump = Path(scratch, f"replay.{number}").read_text(errors="replace")
            total = int(re.findall(r"^summary: (\d+)", dump, re.MULTILINE)[0])
            figures = race.traces.setdefault(name[1], {}).setdefault(name[2], {})
            figures["instructions_per_op"] = total / counters["ops"]


def run_race(runner: Runner, runs: int, only: str, instructions: bool) -> Race:
    def pattern(families: str) -> str:
        return f"^({families})/[^/]*/[^/]*({only or '.'})"

    say(f"timing each contestant {runs} times")
    timed = runner.run(pattern("trace|pair"), runs, seconds=0.002)
    race = Race(timed.context["device"], describe_host(runner, timed), runs)
    race.take(timed)
    race.about_traces = {name: timed.context[f"trace/{name}"] for name in race.traces}
    if not runner.on_gpu:
        say("finding the smallest device for each")
        race.take(runner.run(pattern("capacity")))
    if instructions and shutil.which("valgrind") is None:
        race.notes.append("Instructions are not counted: valgrind is not installed.")
    elif instructions:
        say("counting instructions")
        try:
            count_instructions(race, runner, pattern("trace"))
        except RaceError as error:
            race.notes.append(f"Instructions could not be counted: {error}.")
    race.means = geometric_means(race.traces)
    return race
