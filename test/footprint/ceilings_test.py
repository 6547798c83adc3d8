"""No load may need more memory or more driver calls than ceilings.csv allows.

    ceilings_test.py build/bench/footprint/footprint [--rewrite]

The file holds the figures as they were last measured, and --rewrite measures them
again. A figure may pass its value by the slack below, so that a change which
only moves blocks about gets through.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path

CEILINGS = Path(__file__).with_name("ceilings.csv")

RUNS = {
    "segments": "recorded --smallest --passes=10",
    "segments, other loads": "pytorch generated --blocks=30000",
    "mapped": "source=mapped recorded --smallest --passes=10",
    "mapped, other loads": "source=mapped pytorch generated --blocks=30000",
    "direct": "source=direct recorded",
    "overlap": "prefer=overlap keep_to_stream=1 pytorch",
    "mapped, jittered": "source=mapped --passes=10 --jitter recorded",
    "streamless": "--way=streamless recorded",
}
# A factor, and then an amount for the figures that are close to zero.
MEMORY, CALLS = (1.02, 0), (1.15, 4)
SLACK = {
    "held": MEMORY,
    "smallest": MEMORY,
    "last_held": MEMORY,
    "failures": (1.15, 0),
    "calls": CALLS,
    "last_calls": CALLS,
    "stalls": CALLS,
}


def measure(program):
    rows = {}
    for run, words in RUNS.items():
        output = subprocess.check_output([program, "--csv", *words.split()], text=True)
        for row in csv.DictReader(output.splitlines()):
            rows[run, row["load"]] = {
                figure: row[figure]
                for figure in SLACK
                if "--passes" in words or not figure.startswith("last")
            }
    return rows


def rewrite(rows):
    with open(CEILINGS, "w", newline="") as file:
        writer = csv.DictWriter(file, ["run", "load", *SLACK], lineterminator="\n")
        writer.writeheader()
        for (run, load), figures in rows.items():
            writer.writerow({"run": run, "load": load, **figures})


def complaints(rows):
    with open(CEILINGS, newline="") as file:
        known = {(row.pop("run"), row.pop("load")): row for row in csv.DictReader(file)}
    for key in known.keys() ^ rows.keys():
        yield f"{key} is either not measured or not in {CEILINGS.name}"
    for key in filter(rows.__contains__, known):
        for figure, was in known[key].items():
            factor, amount = SLACK[figure]
            now = rows[key].get(figure) or "inf"
            if was and float(now) > float(was) * factor + amount:
                yield f"{': '.join(key)}: {figure} rose from {was} to {now}"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("program")
    parser.add_argument("--rewrite", action="store_true")
    arguments = parser.parse_args()
    rows = measure(arguments.program)
    if arguments.rewrite:
        rewrite(rows)
    sys.exit("\n".join(complaints(rows)) or None)


main()
