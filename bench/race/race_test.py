"""Runs tools/race on a trace small enough to work out by hand.

Usage: race_test.py BUILD_DIR
"""

import importlib.util
import json
import os
import statistics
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


def cells(markdown: str) -> dict[str, dict[str, str]]:
    """By contestant and heading, from every table with a row for each."""
    found: dict[str, dict[str, str]] = {}
    for block in markdown.split("\n\n"):
        head, *rows = [line[2:-2].split(" | ") for line in block.splitlines()]
        for row in rows if head[0] == "Contestant" else []:
            found.setdefault(row[0], {}).update(zip(head, row))
    return found


class RaceTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def race(self, trace: str, *more: str) -> "subprocess.CompletedProcess[str]":
        file = self.folder / f"{NAME}.csv"
        file.write_text(trace)
        flags = [f"--{flag}={self.folder}" for flag in ("out", "peers")]
        flags += ["--quick", "--runs=2", "--no-build", f"--build={sys.argv[1]}"]
        return subprocess.run(
            [sys.executable, RACE, file, *flags, *more],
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

        means = cells(done.stdout)
        for name, held, calls in (("no-cache", 9, "7"), ("cub", 10, "4")):
            self.assertEqual(means[name]["Held/live"], f"{held / 7:.3f}")
            self.assertEqual(means[name]["Driver calls"], calls)
            capacity = float(means[name]["Min capacity/live"])
            self.assertTrue(0.9995 <= capacity / (held / 7) <= 1.0055, capacity)
        self.assertEqual(means["no-cache"]["CUDA calls/op"], "1.000")

        figures = json.loads((self.folder / "race.json").read_text())
        for name in ("cucache-Stream", "cucache-mapped", "cucache-direct"):
            held_ratio = figures["traces"][NAME][name]["held_ratio"]
            self.assertGreaterEqual(held_ratio, 1)
            self.assertEqual(means[name]["Held/live"], f"{held_ratio:.3f}")
            # On a Stream, a cached Malloc asks about captures, and Free asks nothing.
            self.assertEqual(figures["pairs"]["4096"][name]["cuda_calls_per_op"], 0.5)

        self.assertIn(r'| \<b\>a\|\*b\* \& "c" |', done.stdout)
        self.assertNotIn(NAME, done.stdout)
        picture = ElementTree.parse(self.folder / "race.svg").getroot()
        labels = list(picture.itertext())
        self.assertIn(f"Speed against memory: {NAME}", labels)
        self.assertEqual(labels.count("cub"), 1)

    def figures(self, trace: str, *flags: str) -> dict[str, dict[str, float]]:
        done = self.race(trace, *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads((self.folder / "race.json").read_text())["means"]

    def test_prices_and_stalls(self) -> None:
        prices = self.folder / "prices.txt"
        prices.write_text("cudaMalloc 7 7\ncudaFree 14\ncudaMallocAsync 0.5\n")
        means = self.figures(TRACE, f"--prices={prices}", "--measure=warm")
        # Four allocations of 8 MiB in all, and three frees. A warm pass has four.
        plain = means["no-cache"]
        first, warm = (4 * 7 + 8 * 7 + 3 * 14) / 7, (4 * 7 + 8 * 7 + 4 * 14) / 8
        for figure, host, us in (
            ("priced", "ns_per_op", first),
            ("priced_low", "ns_per_op", 0.3 * first),
            ("priced_high", "ns_per_op", 3 * first),
            ("warm_priced", "warm_ns_per_op", warm),
        ):
            added = plain[f"{figure}_ns_per_op"] - plain[host]
            self.assertAlmostEqual(added, 1000 * us, places=3)
        self.assertAlmostEqual(plain["stalls_per_1000_ops"], 3000 / 7)
        self.assertEqual(plain["warm_driver_calls"], 8)
        self.assertEqual(means["cucache-Stream"]["warm_driver_calls"], 0)
        self.assertEqual(means["cucache-drop-in"]["warm_waits_per_100_frees"], 100)
        self.assertEqual(means["cucache-legacy"]["warm_waits_per_100_frees"], 0)
        self.assertGreater(means["cucache-raw"]["warm_cuda_calls_per_op"], 0)
        self.assertEqual(means["cucache-raw-promised"]["warm_cuda_calls_per_op"], 0)
        published = means["cudaMallocAsync (published)"]
        self.assertEqual(published["warm_priced_ns_per_op"], 400)
        self.assertNotIn("priced_ns_per_op", published)

    def test_backward_turns_at_each_deep_swing(self) -> None:
        # In units of 2 MiB, live goes 20 21 20 40 20 0, twice. The dip is too
        # shallow to count, so there are two rising halves and two falling ones.
        big, small = 40 << 20, 2 << 20
        step = f"alloc,1,{big}\nalloc,2,{small}\nfree,2,\nalloc,3,{big}\n"
        trace = "op,id,bytes\n" + 2 * f"{step}free,3,\nfree,1,\n"
        means = self.figures(trace, "--only=^no-cache$", "--measure=forms")
        self.assertEqual(list(means), ["no-cache"])
        self.assertAlmostEqual(means["no-cache"]["backward_turns"], 4)
        self.assertAlmostEqual(means["no-cache"]["backward_driver_calls"], 12)
        self.assertAlmostEqual(means["no-cache"]["backward_held_ratio"], 1)

    def test_step_drains_at_each_wait(self) -> None:
        # Only cudaMalloc has a price, of 10 µs. Each of two blocks is followed by
        # a kernel of 200 µs. With no allocator the device ends at 4 + 2 + 400 µs.
        # Each cudaFree drains the queue, so that plain CUDA takes 2 × 216.
        prices = self.folder / "prices.txt"
        prices.write_text("cudaMalloc 10\ncudaFree 0\n")
        trace = "op,id,bytes\n" + 2 * "alloc,1,4000000\nfree,1,\n"
        flags = f"--prices={prices}", "--measure=jitter", "--only=^no-cache$"
        ratio = self.figures(trace, *flags)["no-cache"]["step_200us_ratio"]
        # The host's own time can only add to that.
        self.assertGreaterEqual(ratio, 432 / 406)

    def test_event_prices(self) -> None:
        # CUB records an event in each free of a block that it caches: one in four
        # operations here, as the large block is too large.
        trace = "op,id,bytes\nalloc,1,1000\nalloc,2,9000000\nfree,1,\nfree,2,\n"
        prices = self.folder / "prices.txt"
        prices.write_text("cudaEventRecord 1\ncudaEventCreate 0\ncudaEventDestroy 0\n")
        cub = self.figures(trace, f"--prices={prices}", "--only=^cub$")["cub"]
        priced = cub["jitter_priced_ns_per_op"]
        self.assertAlmostEqual(cub["jitter_events_free_ns_per_op"], priced - 250)
        self.assertAlmostEqual(cub["jitter_events_high_ns_per_op"], priced + 750)

    def test_generated_workloads_and_the_worst(self) -> None:
        self.figures(TRACE, "--measure=generated", "--only=^no-cache$")
        race = json.loads((self.folder / "generated.json").read_text())
        held = [row["no-cache"]["held_ratio"] for row in race["traces"].values()]
        self.assertEqual(len(held), 13)
        self.assertTrue(min(held) >= 1 and max(held) < 1.03, held)
        row = cells((self.folder / "generated.md").read_text("utf-8"))["no-cache"]
        mean = statistics.geometric_mean(held)
        self.assertEqual(row["Held/live"], f"{mean:.3f} ({max(held):.3f})")
        self.assertEqual(row["Workloads on which it ran out of memory"], "0")

    def test_rival(self) -> None:
        build, file = Path(sys.argv[1]), self.folder / "small.csv"
        file.write_text(TRACE)
        output = subprocess.check_output(
            [build / "bench/allocator/allocator-bench", "--rival", file],
            env={**os.environ, "LD_LIBRARY_PATH": str(build / "tools/standin")},
            encoding="utf-8",
        )
        self.assertIn("simulated", output)
        self.assertIn(f"result: small: cudaMallocAsync {9 / 7:.3f}, ", output)

    def test_bad_flags(self) -> None:
        prices = self.folder / "prices.txt"
        prices.write_text("cudaMalloc fast\n")
        for flag, cause in (
            (f"--prices={prices}", 'prices.txt, line 1: "fast" is not a number'),
            ("--only=nobody", "--only matches none of cucache-Stream, "),
            ("--measure=heat", "'heat' is none of warm, "),
        ):
            done = self.race(TRACE, flag)
            self.assertEqual(done.returncode, 2)
            self.assertIn(cause, done.stderr)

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
