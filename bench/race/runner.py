"""Builds and runs allocator-bench, and reads what it writes."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[2]
PROGRAM = "bench/allocator/allocator-bench"
START = time.monotonic()

# A benchmark's name, split at its slashes: ("trace", "my-model", "cub").
Name = tuple[str, ...]
# What Google Benchmark appends to one.
SETTINGS = re.compile(r"(/iterations:\d+|/(process|real|manual)_time)+$")


class RaceError(Exception):
    """A failure that is explained to the user."""


def say(text: str) -> None:
    print(
        f"race: [{time.monotonic() - START:3.0f} s] {text}", file=sys.stderr, flush=True
    )


def run_tool(command: Sequence[str | Path]) -> None:
    """Runs a build or install step, which is silent unless it fails."""
    done = subprocess.run(
        command,
        check=False,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode != 0:
        words = shlex.join(map(str, command))
        raise RaceError(f"this failed: {words}\n{done.stdout[-3000:]}")


def targets(folder: Path) -> dict[str, Any]:
    listing = (folder / "meson-info/intro-targets.json").read_text()
    return {target["name"]: target for target in json.loads(listing)}


def build(folder: Path) -> None:
    say(f"building in {folder}")
    if not (folder / "build.ninja").exists():
        run_tool(["meson", "setup", folder, SOURCE])
    run_tool(["ninja", "-C", folder, "build.ninja"])
    known = targets(folder)
    if "allocator-bench" in known:
        standin = os.path.relpath(known["cudart"]["filename"][0], folder)
        run_tool(["ninja", "-C", folder, PROGRAM, standin])


@dataclass
class Results:
    """For each benchmark, in order of registration, its counters or its error."""

    context: dict[str, Any]
    counters: dict[Name, dict[str, Any]] = field(default_factory=dict)
    errors: dict[Name, str] = field(default_factory=dict)

    def add(self, run: dict[str, Any]) -> None:
        """Of a benchmark's several runs, the fastest is kept."""
        name = tuple(SETTINGS.sub("", run["run_name"]).split("/"))
        if run.get("error_occurred"):
            self.errors[name] = run["error_message"].partition("\n")[0]
        elif (best := self.counters.get(name)) is None or (
            run.get("time/op", 0) < best.get("time/op", 0)
        ):
            self.counters[name] = run


@dataclass
class Runner:
    build: Path
    on_gpu: bool
    traces: list[Path]
    flags: list[str] = field(default_factory=list)
    preload: list[Path] = field(default_factory=list)
    prices: Path | None = None

    def environment(self) -> dict[str, str]:
        env = dict(os.environ)
        first = {"LD_PRELOAD": self.preload}
        if not self.on_gpu:
            first["LD_LIBRARY_PATH"] = [self.build / "tools/standin"]
        for name, paths in first.items():
            env[name] = ":".join(filter(None, [*map(str, paths), env.get(name)]))
        if self.prices is not None:
            env["CUCACHE_SIM_PRICES"] = str(self.prices)
        return env

    def execute(self, flags: Sequence[str], under: Sequence[str] = ()) -> str:
        """Runs allocator-bench, and returns what it printed."""
        done = subprocess.run(
            [*under, self.build / PROGRAM, *self.traces, *self.flags, *flags],
            check=False,
            capture_output=True,
            errors="replace",
            env=self.environment(),
        )
        # Status 1 means that some benchmarks failed, and their results say why.
        if done.returncode not in (0, 1):
            cause = done.stderr.strip().rpartition("\n")[2]
            raise RaceError(
                cause.removeprefix("allocator-bench: ")
                if done.returncode == 2
                else f"allocator-bench ended with status {done.returncode}: {cause}"
            )
        return done.stdout

    def contestants(self) -> list[str]:
        listing = self.execute(["--benchmark_list_tests", "--benchmark_filter=^pair/"])
        return list(dict.fromkeys(line.split("/")[2] for line in listing.splitlines()))

    def run(
        self,
        pattern: str,
        runs: int = 1,
        seconds: float = 1e-9,
        flags: Sequence[str] = (),
        under: Sequence[str] = (),
    ) -> Results:
        """Each of the `runs` lasts at least `seconds`; several are shuffled."""
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "results.json")
            settings = [
                f"--benchmark_filter={pattern}",
                f"--benchmark_repetitions={runs}",
                f"--benchmark_enable_random_interleaving={runs > 1}",
                f"--benchmark_min_time={seconds:.9f}",
                f"--benchmark_out={out}",
            ]
            self.execute([*flags, *settings], under)
            if not out.exists():
                raise RaceError("allocator-bench ended without writing its results")
            report = json.loads(out.read_text(errors="replace"), strict=False)
        results = Results(report["context"])
        for run in sorted(report["benchmarks"], key=lambda run: run["family_index"]):
            if run["run_type"] == "iteration":
                results.add(run)
        return results
