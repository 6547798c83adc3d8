"""Runs tools/race on a trace small enough to work out by hand.

Usage: race_test.py BUILD_DIR
"""

import importlib.util
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

RACE = Path(__file__).resolve().parents[2] / "tools/race"

# Two blocks of 3 MiB, which the driver rounds to 4 MiB each, and then twice a
# block of 1,000 B by 1,024 rows, which is padded to 1 MiB. So 7 MiB is live at
# the peak, and no cache holds 9 MiB. CUB rounds the small block to 2 MiB, and
# caches it alone.
TRACE = """op,id,bytes,rows
alloc,1,3145728,
alloc,2,3145728,
alloc,3,1000,1024
free,3,,
alloc,4,1000,1024
free,4,,
free,1,,
"""
NAME = '<b>a|*b* & "c"'


class RaceTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def race(self, trace: str) -> "subprocess.CompletedProcess[str]":
        file = self.folder / f"{NAME}.csv"
        file.write_text(trace)
        flags = [f"--{flag}={self.folder}" for flag in ("out", "peers")]
        flags += ["--quick", "--runs=2", "--no-build", f"--build={sys.argv[1]}"]
        return subprocess.run(
            [sys.executable, RACE, file, *flags],
            check=False,
            capture_output=True,
            encoding="utf-8",
        )

    def test_figures(self) -> None:
        done = self.race(TRACE)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(done.stdout, (self.folder / "race.md").read_text("utf-8"))
        self.assertIn("**Simulated**", done.stdout)
        self.assertIn("PyTorch 2.10.0 is not installed", done.stdout)
        self.assertIn("7 operations, 7.00 MiB live", done.stdout)

        rows = [line[2:-2].split(" | ") for line in done.stdout.splitlines()]
        head = next(row for row in rows if row[0] == "Contestant")
        means = {row[0]: dict(zip(head, row)) for row in rows if len(row) == len(head)}
        for name, held, calls in (("no-cache", 9, "7"), ("cub", 10, "4")):
            self.assertEqual(means[name]["Held/live"], f"{held / 7:.3f}")
            self.assertEqual(means[name]["Driver calls"], calls)
            capacity = float(means[name]["Min capacity/live"])
            self.assertTrue(0.9995 <= capacity / (held / 7) <= 1.0055, capacity)
        self.assertEqual(means["no-cache"]["CUDA calls/op"], "1.000")

        figures = json.loads((self.folder / "race.json").read_text())
        for source in ("segments", "mapped", "direct"):
            name = f"cucache-{source}"
            held_ratio = figures["traces"][NAME][name]["held_ratio"]
            self.assertGreaterEqual(held_ratio, 1)
            self.assertEqual(means[name]["Held/live"], f"{held_ratio:.3f}")
            self.assertEqual(figures["pairs"]["4096"][name]["cuda_calls_per_op"], 0)

        self.assertIn(r'| \<b\>a\|\*b\* \& "c" |', done.stdout)
        self.assertNotIn(NAME, done.stdout)
        picture = ElementTree.parse(self.folder / "race.svg").getroot()
        labels = list(picture.itertext())
        self.assertIn(f"Speed against memory: {NAME}", labels)
        self.assertEqual(labels.count("cub"), 1)

    def test_bad_trace(self) -> None:
        done = self.race(TRACE + "alloc,5,many,\n")
        self.assertEqual(done.returncode, 2)
        self.assertRegex(done.stderr, r"\.csv.*9.*many")
        self.assertEqual(list(self.folder.glob("race.*")), [])


if __name__ == "__main__":
    if importlib.util.find_spec("matplotlib") is None:
        print("skipped: tools/race needs matplotlib")
        sys.exit(77)
    unittest.main(argv=sys.argv[:1])
