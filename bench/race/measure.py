"""The race itself: every figure for every contestant and trace."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from .figures import (
    EVENT_SCALES,
    PRICE_SCALES,
    PUBLISHED,
    Race,
    describe_failures,
    is_ours,
    is_sized,
    is_way_in,
)
from .runner import RaceError, Results, Runner, say

# What can be left out of a race. The first pass of each trace is always timed.
PARTS = ("warm", "jitter", "capacity", "forms", "instructions", "generated", "pytorch")
INSTRUCTION_OPS = 100_000
# Valgrind has too few addresses for PyTorch to reserve on a larger device.
INSTRUCTION_DEVICE = "24GiB"
TIMED_FUNCTION = "cucache_bench_timed"
# For what is counted and not timed. Each process loads the traces again.
PROCESSES = min(os.cpu_count() or 1, 4)


def describe_host(runner: Runner, results: Results) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    text = f"{results.context['num_cpus']} cores of {model[1] if model else 'a CPU'}"
    listing = (runner.build / "meson-info/intro-buildoptions.json").read_text()
    options = {option["name"]: option["value"] for option in json.loads(listing)}
    if options["optimization"] not in ("2", "3") or options["b_sanitize"] != "none":
        text += ", in a build that is not meant for timing"
    return text


def describe_prices(runner: Runner) -> list[str]:
    notes = []
    if file := runner.environment().get("CUCACHE_SIM_PRICES"):
        notes.append(f"The prices are those in {Path(file).name}.")
    if scale := runner.environment().get("CUCACHE_SIM_PRICE_SCALE"):
        notes.append(f"Every memory price is multiplied by {scale}.")
    return notes


def pattern(families: str, contestants: Iterable[str]) -> str:
    names = "|".join(name.replace(".", "[.]") for name in contestants)
    return f"^({families})/[^/]*/({names})(/|$)"


def shares(contestants: list[str]) -> list[list[str]]:
    """The contestants, dealt out to the processes."""
    return list(filter(None, (contestants[i::PROCESSES] for i in range(PROCESSES))))


def count(race: Race, runner: Runner, families: dict[str, list[str]]) -> None:
    """Runs each family on its contestants, in several processes at once."""
    patterns = [
        pattern(family, share)
        for family, contestants in families.items()
        for share in shares(contestants)
    ]
    if patterns:
        say(f"measuring {', '.join(families)}")
    with ThreadPoolExecutor(PROCESSES) as pool:
        for results in pool.map(runner.run, patterns):
            race.take(results)


def count_under_callgrind(runner: Runner, contestants: list[str]) -> Results:
    """Callgrind writes a numbered file after each timed replay."""
    with tempfile.TemporaryDirectory() as scratch:
        results = runner.run(
            pattern("trace", contestants),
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
        for number, counters in enumerate(results.counters.values(), 1):
            dump = Path(scratch, f"replay.{number}").read_text(errors="replace")
            total = re.findall(r"^summary: (\d+)", dump, re.MULTILINE)[0]
            counters["instructions"] = int(total)
    return results


def count_instructions(race: Race, runner: Runner, contestants: list[str]) -> None:
    if shutil.which("valgrind") is None:
        race.notes.append("Instructions are not counted: valgrind is not installed.")
        return
    say("counting instructions")
    try:
        with ThreadPoolExecutor(PROCESSES) as pool:
            under_callgrind = partial(count_under_callgrind, runner)
            counted = list(pool.map(under_callgrind, shares(contestants)))
    except RaceError as error:
        race.notes.append(f"Instructions could not be counted: {error}.")
        return
    for results in counted:
        race.notes += [f"Under valgrind, {text}" for text in describe_failures(results)]
        for (_, trace, contestant), counters in results.counters.items():
            figures = race.traces.setdefault(trace, {}).setdefault(contestant, {})
            figures["instructions_per_op"] = counters["instructions"] / counters["ops"]


def counted_families(
    contestants: list[str], parts: Collection[str]
) -> dict[str, list[str]]:
    allocators = [name for name in contestants if not is_way_in(name)]
    ours = list(filter(is_ours, allocators))
    families: dict[str, list[str]] = {}
    if "jitter" in parts:
        families |= {"step": contestants}
    if "capacity" in parts:
        families |= {"capacity": contestants, "nearly-full": allocators}
    if "forms" in parts:
        families |= {"backward": allocators, "touched": ours, "pool": ours}
    return families


def choose_contestants(runner: Runner, only: str) -> list[str]:
    known = runner.contestants()
    if contestants := [name for name in known if re.search(only, name)]:
        return contestants
    raise RaceError(f"--only matches none of {', '.join(known)}")


def run_race(runner: Runner, runs: int, only: str, parts: Collection[str]) -> Race:
    contestants = choose_contestants(runner, only)
    say(f"timing each contestant {runs} times")
    timed = runner.run(pattern("trace|pair", contestants), runs, seconds=0.002)
    race = Race(timed.context["device"], describe_host(runner, timed), runs)
    race.take(timed)
    race.about_traces = {name: timed.context[f"trace/{name}"] for name in race.traces}
    warm = [family for family in ("warm", "jitter") if family in parts]
    if warm:
        race.warm_runs = (runs + 1) // 2  # Each takes ten passes.
        say(f"timing each {race.warm_runs} times once warm")
        race.take(runner.run(pattern("|".join(warm), contestants), race.warm_runs))
    if not runner.on_gpu:
        race.notes += describe_prices(runner)
        count(race, runner, counted_families(contestants, parts))
        if "instructions" in parts:
            unsized = [name for name in contestants if not is_sized(name)]
            count_instructions(race, runner, unsized)
    race.work_out_means()
    if warm and not runner.on_gpu and re.search(only, PUBLISHED):
        race.means[PUBLISHED] = {
            f"{family}_{priced}_ns_per_op": float(timed.context["async_ns_per_op"])
            for family in warm
            for priced in PRICE_SCALES | EVENT_SCALES
        }
    return race


def run_once(runner: Runner, family: str, only: str) -> Race:
    """A family in which a contestant may run out of memory, and goes on."""
    say(f"measuring {family}")
    contestants = choose_contestants(runner, only)
    results = runner.run(pattern(family, contestants))
    race = Race(results.context["device"], describe_host(runner, results), runs=1)
    race.take(results)
    race.work_out_means()
    return race
