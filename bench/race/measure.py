"""The race itself: every figure for every contestant and trace."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .figures import (
    PRICE_SCALES,
    PUBLISHED,
    Race,
    describe_failures,
    is_ours,
    is_way_in,
)
from .runner import RaceError, Results, Runner, say

# What can be left out of a race. The first pass of each trace is always timed.
PARTS = ("warm", "capacity", "forms", "instructions")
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
    shares = filter(None, (contestants[i::PROCESSES] for i in range(PROCESSES)))
    try:
        with ThreadPoolExecutor(PROCESSES) as pool:
            counted = list(pool.map(lambda s: count_under_callgrind(runner, s), shares))
    except RaceError as error:
        race.notes.append(f"Instructions could not be counted: {error}.")
        return
    for results in counted:
        race.notes += [f"Under valgrind, {text}" for text in describe_failures(results)]
        for (_, trace, contestant), counters in results.counters.items():
            figures = race.traces.setdefault(trace, {}).setdefault(contestant, {})
            figures["instructions_per_op"] = counters["instructions"] / counters["ops"]


def measure_memory(
    race: Race, runner: Runner, contestants: list[str], parts: Collection[str]
) -> None:
    allocators = [name for name in contestants if not is_way_in(name)]
    ours = list(filter(is_ours, allocators))
    families: dict[str, list[str]] = {}
    if "capacity" in parts:
        families |= {"capacity": contestants, "nearly-full": allocators}
    if "forms" in parts:
        families |= {"backward": contestants, "jitter": allocators}
        families |= {"touched": ours, "pool": ours}
    patterns = [pattern(family, names) for family, names in families.items() if names]
    if patterns:
        say(f"measuring memory: {', '.join(families)}")
    with ThreadPoolExecutor(PROCESSES) as pool:
        for results in pool.map(runner.run, patterns):
            race.take(results)


def run_race(runner: Runner, runs: int, only: str, parts: Collection[str]) -> Race:
    known = runner.contestants()
    contestants = [name for name in known if re.search(only, name)]
    if not contestants:
        raise RaceError(f"--only matches none of {', '.join(known)}")

    say(f"timing each contestant {runs} times")
    timed = runner.run(pattern("trace|pair", contestants), runs, seconds=0.002)
    race = Race(timed.context["device"], describe_host(runner, timed), runs)
    race.take(timed)
    race.about_traces = {name: timed.context[f"trace/{name}"] for name in race.traces}
    if "warm" in parts:
        race.warm_runs = (runs + 1) // 2  # Each takes ten passes.
        say(f"timing each {race.warm_runs} times once warm")
        race.take(runner.run(pattern("warm", contestants), race.warm_runs))
    if not runner.on_gpu:
        race.notes += describe_prices(runner)
        measure_memory(race, runner, contestants, parts)
        if "instructions" in parts:
            count_instructions(race, runner, contestants)
    race.work_out_means()
    if "warm" in parts and not runner.on_gpu and re.search(only, PUBLISHED):
        price = float(timed.context["async_ns_per_op"])
        race.means[PUBLISHED] = {f"warm_{p}_ns_per_op": price for p in PRICE_SCALES}
    return race
