"""Races cucache against no cache, CUB and, where installed, PyTorch and RMM.

Prints the tables, and writes them, their figures as JSON, and race.svg.
Exit status: 0 done, 1 a contestant failed, 2 bad input or usage.
"""

import argparse
import dataclasses
import json
import os
import re
from pathlib import Path

from . import manual, plot, tables
from .figures import Race
from .measure import PARTS, run_once, run_race
from .peers import enter_peers
from .runner import PROGRAM, SOURCE, RaceError, Runner, build, say
from .scaling import run_scaling

QUICK_OPS = 20_000
RECORDINGS = SOURCE / "bench/traces/pytorch"
PRINTED = ("race.md", "generated.md", "pytorch.md", "public.md", "scaling.md")


def parts(text: str) -> set[str]:
    chosen = set(filter(None, text.split(",")))
    if unknown := chosen - set(PARTS):
        raise argparse.ArgumentTypeError(
            f"{min(unknown)!r} is none of {', '.join(PARTS)}"
        )
    return chosen


def parse_arguments() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(
        prog="race",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument

    def folder(flag: str, default: Path | None, text: str) -> None:
        add(flag, type=Path, default=default, metavar="DIR", help=text)

    def switch(flag: str, text: str) -> None:
        add(flag, action="store_true", help=text)

    add("traces", nargs="*", type=Path, metavar="TRACE", help="default: bench/traces")
    switch("--quick", f"{QUICK_OPS:,} operations a trace, few runs, no instructions")
    switch("--scaling", "instead: stream forms, threads, live blocks and recording")
    switch("--all", "both the race and --scaling")
    add(
        "--measure",
        type=parts,
        metavar="LIST",
        help=f"beside the first pass, only these of {','.join(PARTS)}",
    )
    add("--prices", type=Path, metavar="FILE", help="a price file, as from gpu-check")
    add(
        "--public",
        nargs="+",
        type=Path,
        default=[],
        metavar="TRACE",
        help="a second set of traces, whose means go to public.md",
    )
    switch("--gpu", "run on the GPU, not over the stand-in libcudart")
    switch("--install-peers", "install PyTorch (1 GB, by micromamba) and RMM (by pip)")
    folder("--peers", cache / "cucache/peers", "where they are (default: %(default)s)")
    add("--only", default="", metavar="REGEX", help="the contestants that match")
    add("--runs", type=int, metavar="N", help="take the best of N timings")
    folder(
        "--build", SOURCE / "build", "a Meson build, made if need be (default: build)"
    )
    switch("--no-build", "use that build as it is")
    folder("--out", None, "where the files go (default: race, in the build)")
    switch("--docs", "also put the results into the manual and the README")
    arguments = parser.parse_args()
    if arguments.runs is not None and arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if arguments.scaling and (arguments.only or arguments.install_peers):
        parser.error("--scaling has fixed contestants")
    if arguments.scaling and (arguments.all or arguments.public):
        parser.error("--scaling runs no race; --all runs both")
    if arguments.gpu and arguments.prices:
        parser.error("--prices is for the stand-in: a GPU's calls take their own time")
    try:
        re.compile(arguments.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    if arguments.measure is None:
        arguments.measure = set(PARTS)
        if arguments.quick:
            arguments.measure -= {"instructions"}
        if arguments.traces:
            arguments.measure -= {"generated", "pytorch"}
    if arguments.gpu:
        arguments.measure &= {"warm", "jitter"}
    arguments.public = [trace.absolute() for trace in arguments.public]
    for trace in [*arguments.traces, *arguments.public]:
        # It is read once for each kind of figure, so a pipe will not do.
        if not trace.is_file():
            parser.error(f"{trace} is not a file")
    return arguments


def run_races(runner: Runner, arguments: argparse.Namespace) -> dict[str, Race]:
    """By the name of their files, and of their sections in the manual."""
    notes = enter_peers(runner, arguments.peers.resolve(), arguments.install_peers)
    runs = arguments.runs or (3 if arguments.quick or arguments.gpu else 5)
    races = {"race": run_race(runner, runs, arguments.only, arguments.measure)}
    races["race"].notes[:0] = notes
    if "generated" in arguments.measure:
        races["generated"] = run_once(runner, "generated", arguments.only)
    if "pytorch" in arguments.measure:
        recordings = dataclasses.replace(
            runner,
            traces=sorted(RECORDINGS.glob("*.csv.gz")),
            flags=[*runner.flags, "--capacity=80GiB"],
        )
        races["pytorch"] = run_once(recordings, "as-recorded", arguments.only)
    if arguments.public:
        say("racing on the public traces")
        public = dataclasses.replace(runner, traces=arguments.public)
        summarised = arguments.measure & {"warm", "jitter", "capacity"}
        races["public"] = run_race(public, runs, arguments.only, summarised)
    for race in races.values() if arguments.quick else []:
        race.notes.append(f"Each workload is cut to about {QUICK_OPS:,} operations.")
    return races


def measure(
    runner: Runner, arguments: argparse.Namespace
) -> tuple[dict[str, str], bool]:
    """Returns the files' contents, and whether every contestant finished."""
    files = {}
    races = {} if arguments.scaling else run_races(runner, arguments)
    for name, race in races.items():
        files[f"{name}.md"] = tables.REPORTS[name](race)
        files[f"{name}.json"] = json.dumps(dataclasses.asdict(race), indent=1) + "\n"
    if races:
        files["race.svg"] = plot.svg(races["race"])
        files["comparison.md"] = manual.comparison(races["race"])
    if arguments.scaling or arguments.all:
        runs = arguments.runs or (1 if arguments.quick else 3)
        files["scaling.md"] = run_scaling(runner, runs)
    return files, not any(race.failures for race in races.values())


def run(arguments: argparse.Namespace) -> int:
    if arguments.docs:
        manual.check_markers()
    folder = arguments.build.resolve()
    if not arguments.no_build:
        build(folder)
    if not (folder / PROGRAM).exists():
        raise RaceError(
            f"{folder} has no {PROGRAM}: it needs the CUDA toolkit (but no GPU), "
            "Google Benchmark, fmt, simdjson and zlib"
        )
    out = arguments.out or folder / "race"
    out.mkdir(parents=True, exist_ok=True)
    traces = [trace.absolute() for trace in arguments.traces]
    runner = Runner(folder, arguments.gpu, traces, prices=arguments.prices)
    if arguments.quick:
        runner.flags.append(f"--max_ops={QUICK_OPS}")

    files, finished = measure(runner, arguments)
    for name, contents in files.items():
        (out / name).write_text(contents, encoding="utf-8")
    print("\n".join(files[name] for name in PRINTED if name in files), end="")
    say(f"wrote {', '.join(files)} in {out}")
    if arguments.docs and finished:
        for section in manual.PAGES:
            if f"{section}.md" in files:
                manual.update(section, files[f"{section}.md"])
        if "race.svg" in files:
            manual.PLOT.write_text(files["race.svg"], encoding="utf-8")
    elif arguments.docs:
        say("a contestant failed, so the manual is left as it was")
    return 0 if finished else 1


def main() -> int:
    try:
        return run(parse_arguments())
    except (RaceError, OSError) as error:
        say(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
