"""The race's results: what race.json holds, and what is worked out from it."""

import statistics
from dataclasses import dataclass, field

from .runner import Results

KERNELS = {"5us": "5 µs", "20us": "20 µs", "200us": "200 µs", "sized": "Sized"}
# From allocator-bench's counters to the names in race.json.
FIGURES = {
    "cuda_calls/op": "cuda_calls_per_op",
    "held/live": "held_ratio",
    "min_capacity/live": "min_capacity_ratio",
    "driver_calls": "driver_calls",
    "stalls/1000op": "stalls_per_1000_ops",
    "turns": "turns",
    "failures": "failures",
    **{f"step/{kernel}": f"step_{kernel}_ratio" for kernel in KERNELS},
}
# A figure of any other family is named after it, as in warm_ns_per_op.
PLAIN_FAMILIES = ("trace", "capacity", "pair", "step", "generated", "as-recorded")
THREAD_FORMS = ("backward", "touched", "pool")
# The factors on the memory prices at which time is priced.
PRICE_SCALES = {"priced_low": 0.3, "priced": 1.0, "priced_high": 3.0}
# Likewise on the prices of events.
EVENT_SCALES = {"events_free": 0.0, "events_low": 0.5, "events_high": 4.0}
# These are often zero, which a geometric mean cannot take.
ARITHMETIC = (
    "stalls_per_1000_ops",
    "waits_per_100_frees",
    "warm_cuda_calls_per_op",
    "warm_driver_calls",
    "jitter_cuda_calls_per_op",
    "jitter_driver_calls",
    "nearly_full_driver_calls",
    "failures",
)
PUBLISHED = "cudaMallocAsync (published)"

Figures = dict[str, float]
Row = dict[str, Figures]  # By contestant.


def is_ours(contestant: str) -> bool:
    return contestant.startswith("cucache")


def is_way_in(contestant: str) -> bool:
    """Whether it holds what another contestant does, through other calls."""
    return contestant.endswith(("-legacy", "-raw", "-promised", "-deferred"))


def is_sized(contestant: str) -> bool:
    """Whether it holds what it was told to take, which says nothing about it."""
    return contestant.endswith("-sized")


def figures_of(contestant: str, counters: dict[str, float]) -> Figures:
    figures = {name: counters[key] for key, name in FIGURES.items() if key in counters}
    if is_sized(contestant):
        figures.pop("held_ratio", None)
    if counters.get("frees") and "waits" in counters:
        figures["waits_per_100_frees"] = 100 * counters["waits"] / counters["frees"]
    if "time/op" in counters:
        host = figures["ns_per_op"] = counters["time/op"] * 1e9
        if "memory_calls_ns/op" in counters:
            fixed = host + counters["other_calls_ns/op"]
            for name, scale in PRICE_SCALES.items():
                memory = scale * counters["memory_calls_ns/op"]
                figures[f"{name}_ns_per_op"] = fixed + memory
            for name, scale in EVENT_SCALES.items():
                change = (scale - 1) * counters["event_calls_ns/op"]
                figures[f"{name}_ns_per_op"] = figures["priced_ns_per_op"] + change
    return figures


def describe_failures(results: Results) -> list[str]:
    return [f"{'/'.join(name)} failed: {why}" for name, why in results.errors.items()]


@dataclass
class Race:
    """What race.json holds. A figure that was not measured is absent."""

    device: str  # "simulated", or a GPU's name.
    host: str
    runs: int
    warm_runs: int = 0  # And jittered ones.
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    about_traces: dict[str, str] = field(default_factory=dict)
    traces: dict[str, Row] = field(default_factory=dict)
    means: Row = field(default_factory=dict)
    worsts: Row = field(default_factory=dict)
    pairs: dict[str, Row] = field(default_factory=dict)  # By size in bytes.

    def take(self, results: Results) -> None:
        for (family, row, contestant), counters in results.counters.items():
            table = self.pairs if family == "pair" else self.traces
            prefix = "" if family in PLAIN_FAMILIES else family.replace("-", "_") + "_"
            table.setdefault(row, {}).setdefault(contestant, {}).update(
                (prefix + name, value)
                for name, value in figures_of(contestant, counters).items()
            )
        self.failures += describe_failures(results)

    def values(self, contestant: str, figure: str) -> list[float]:
        """One for each trace, or none if any trace lacks the figure."""
        found = [row.get(contestant, {}) for row in self.traces.values()]
        if any(figure not in figures for figures in found):
            return []
        return [figures[figure] for figures in found]

    def work_out_means(self) -> None:
        for contestant, figures in next(iter(self.traces.values()), {}).items():
            means = self.means[contestant] = {}
            worsts = self.worsts[contestant] = {}
            for figure in figures:
                if values := self.values(contestant, figure):
                    worsts[figure] = max(values)
                if values and figure.endswith(ARITHMETIC):
                    means[figure] = statistics.fmean(values)
                elif values and all(values):
                    means[figure] = statistics.geometric_mean(values)

    def time_figure(self, prefix: str = "") -> str:
        """The time that a user would see: priced, unless a GPU measured it."""
        return prefix + "priced_" * (self.device == "simulated") + "ns_per_op"

    def ranking(self, figure: str) -> list[str]:
        """The contestants that have the figure, from the lowest up."""
        ranked = [name for name, means in self.means.items() if figure in means]
        return sorted(ranked, key=lambda name: self.means[name][figure])

    def fastest_peer(self, figure: str) -> str | None:
        return next((name for name in self.ranking(figure) if not is_ours(name)), None)

    def worst_speed(self, contestant: str, figure: str) -> float | None:
        """Its lowest speed on any trace, over that of the trace's fastest peer."""
        peers = [self.values(n, figure) for n in self.means if not is_ours(n)]
        fastest = map(min, zip(*filter(None, peers)))
        own = self.values(contestant, figure)
        return min((peer / time for peer, time in zip(fastest, own)), default=None)
