"""Races cucache against no cache, CUB and, where installed, PyTorch and RMM.

Prints the tables, and writes race.md, race.json and race.svg.
Exit status: 0 done, 1 a contestant failed, 2 bad input or usage.
"""

import argparse
import dataclasses
import json
import os
from pathlib import Path

from . import plot, tables
from .measure import run_race
from .peers import enter_peers
from .runner import PROGRAM, SOURCE, RaceError, Runner, build, say
from .scaling import run_scaling

QUICK_OPS = 20_000
MANUAL = SOURCE / "docs/benchmarks.md"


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
    switch("--docs", "also put the results into docs/benchmarks.md")
    arguments = parser.parse_args()
    if arguments.runs is not None and arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if arguments.scaling and (arguments.only or arguments.install_peers):
        parser.error("--scaling has fixed contestants")
    for trace in arguments.traces:
        # It is read once for each kind of figure, so a pipe will not do.
        if not trace.is_file():
            parser.error(f"{trace} is not a file")
    return arguments


def update_manual(section: str, markdown: str) -> None:
    start, end = f"<!-- {section} -->\n", f"<!-- end of {section} -->\n"
    before, _, rest = MANUAL.read_text(encoding="utf-8").partition(start)
    if end not in rest:
        raise RaceError(f"{MANUAL} lacks the comments around its {section} tables")
    after = rest.partition(end)[2]
    MANUAL.write_text(f"{before}{start}\n{markdown}\n{end}{after}", encoding="utf-8")


def race_files(
    runner: Runner, arguments: argparse.Namespace
) -> tuple[dict[str, str], bool]:
    """Returns the files' contents, and whether every contestant finished."""
    notes = enter_peers(runner, arguments.peers.resolve(), arguments.install_peers)
    if arguments.quick:
        notes.append(
            f"Only the first {QUICK_OPS:,} operations of a trace are replayed."
        )
    race = run_race(
        runner,
        runs=arguments.runs or (3 if arguments.quick or arguments.gpu else 20),
        only=arguments.only,
        instructions=not (arguments.quick or arguments.gpu),
    )
    race.notes[:0] = notes
    files = {
        "race.md": tables.markdown(race),
        "race.json": json.dumps(dataclasses.asdict(race), indent=1) + "\n",
        "race.svg": plot.svg(race),
    }
    return files, not race.failures


def run(arguments: argparse.Namespace) -> int:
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
    runner = Runner(folder, arguments.gpu, [t.absolute() for t in arguments.traces])
    if arguments.quick:
        runner.flags.append(f"--max_ops={QUICK_OPS}")
    section = "scaling" if arguments.scaling else "race"
    if arguments.scaling:
        runs = arguments.runs or (1 if arguments.quick else 7)
        files, finished = {"scaling.md": run_scaling(runner, runs)}, True
    else:
        files, finished = race_files(runner, arguments)

    for name, contents in files.items():
        (out / name).write_text(contents, encoding="utf-8")
    print(files[f"{section}.md"], end="")
    say(f"wrote {', '.join(files)} in {out}")
    if arguments.docs and finished:
        update_manual(section, files[f"{section}.md"])
        if "race.svg" in files:
            (MANUAL.parent / "race.svg").write_text(files["race.svg"], encoding="utf-8")
    return 0 if finished else 1


def main() -> int:
    try:
        return run(parse_arguments())
    except (RaceError, OSError) as error:
        say(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
