"""The report and the trace that a real process leaves behind.

Usage: files_test.py CORE_TEST, whose hidden cases are the programs.
"""

import csv
import json
import os
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = Path(sys.argv.pop(1)).resolve()
MIB = 1 << 20
# What "churn" and "crash" do, as the op and bytes columns of a trace.
CHURN = [row for n in range(1, 2001) for row in (("alloc", str(n)), ("free", ""))]


class FilesTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def run_case(
        self,
        case: str,
        tags: bytes = b"weights|scratch|weights",
        file_limit: int = 0,
        **options: str,
    ) -> None:
        """Runs a program, which must end as it would with no option set."""
        env = {k: v for k, v in os.environ.items() if not k.startswith("CUCACHE_")}
        for name, value in {"backend": "sim", **options}.items():
            env["CUCACHE_" + name.upper()] = value

        limit = ["prlimit", f"--fsize={file_limit}"] if file_limit else []
        with subprocess.Popen(
            [*limit, PROGRAM, case],
            cwd=self.folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as child:
            self.out, self.err = (text.decode() for text in child.communicate(tags))
        self.pid = child.pid
        status = -signal.SIGKILL if case == "crash" else 0
        self.assertEqual(child.returncode, status, self.out + self.err)

    def read(self, name: str) -> str:
        return (self.folder / name).read_text(encoding="utf-8")

    def events(self, name: str) -> list[tuple[str, str]]:
        """The allocations and frees among the trace's whole lines."""
        first, *lines = self.read(name).split("\n")[:-1]
        self.assertEqual(first, "# cucache trace, format 2")
        rows = [(row["op"], row["bytes"]) for row in csv.DictReader(lines)]
        return [row for row in rows if row[0] in ("alloc", "free")]

    def assert_lists_leaks(self, report: str) -> None:
        self.assertIn(
            "  still live: 3 blocks\n"
            '    4.00 MiB in 2 blocks: "weights"\n'
            '    2.00 MiB in 1 block: "scratch"\n',
            report,
        )

    def test_nothing_is_written_unasked(self) -> None:
        self.run_case("leak")
        self.assertEqual((self.err, list(self.folder.iterdir())), ("", []))

    def test_report_goes_to_a_stream_or_a_file(self) -> None:
        self.run_case("leak", report="stderr")
        self.assert_lists_leaks(self.err)
        self.run_case("leak", report="stdout")
        self.assert_lists_leaks(self.out)
        self.run_case("leak", report="usage-%p.txt")
        self.assert_lists_leaks(self.read(f"usage-{self.pid}.txt"))
        self.assertEqual(self.err, "")

    def test_report_that_cannot_be_written_goes_to_stderr(self) -> None:
        for path in "missing/usage.txt", "/dev/full":
            self.run_case("leak", report=path)
            self.assertIn(f'cannot write the report to "{path}"', self.err)
            self.assert_lists_leaks(self.err)

    def test_report_that_fails_midway_leaves_the_old_one(self) -> None:
        (self.folder / "usage.txt").write_text("old")
        self.run_case("leak", file_limit=100, report="usage.txt")
        self.assertIn("File too large", self.err)
        self.assertEqual([file.read_text() for file in self.folder.iterdir()], ["old"])

    def test_json_report_has_the_accounts(self) -> None:
        self.run_case("leak", report="usage.json", source="direct", limit="1GiB")
        report = json.loads(self.read("usage.json"))
        self.assertEqual((report["format"], report["backend"]), (1, "sim"))
        (pool,) = report["pools"]
        expected = {
            "source": "direct",
            "memory_factor": 1.25,
            "limit": 1024 * MIB,
            "in_use_bytes": 6 * MIB,
            "peak_in_use_bytes": 6 * MIB + 256,
            "cached_bytes": 0,
            "pending_bytes": 256,  # A deferred free holds it back.
            "held_bytes": 7 * MIB + 512,
            "malloc_calls": 4,
            "free_calls": 1,
            "driver_calls": 4,
            "live_blocks": 3,
            "live_by_tag": [
                {"tag": "weights", "bytes": 4 * MIB, "blocks": 2},
                {"tag": "scratch", "bytes": 2 * MIB, "blocks": 1},
            ],
        }
        self.assertEqual({key: pool[key] for key in expected}, expected)
        self.assertEqual(
            [(bucket["min_bytes"], bucket["misses"]) for bucket in pool["buckets"]],
            [(256, 1), (MIB, 1), (2 * MIB, 2)],
        )

    def test_hostile_tags_stay_text_in_json(self) -> None:
        texts = ['"}], "x": [{"', "back\\slash\\", "a\0b\r\n\t\x1b\x7f", "é層😀", "x" * 9999]
        # Bytes that are not UTF-8 come back as the characters of those numbers.
        broken = [b"\xff\xfe", b"cut\xe5\xb1", b"\xed\xa0\x80", b"\xc0\xa2"]
        tags = b"|".join([text.encode() for text in texts] + broken)
        self.run_case("leak", tags, report="usage.json")
        (pool,) = json.loads(self.read("usage.json"))["pools"]
        expected = texts + [tag.decode("latin-1") for tag in broken]
        for key in "live_by_tag", "largest_live_blocks":
            self.assertEqual([entry["tag"] for entry in pool[key]], expected[::-1])

    def test_trace_is_whole_and_named_for_its_process(self) -> None:
        self.run_case("churn", trace="run-%p.csv")
        self.assertEqual(self.events(f"run-{self.pid}.csv"), CHURN)
        self.assertEqual(self.err, "")

    def test_trace_is_whole_after_set_options(self) -> None:
        self.run_case("restart", trace="run.csv")
        self.assertEqual(self.events("run.csv"), CHURN)

    def test_trace_that_cannot_be_written_costs_one_warning(self) -> None:
        for path in "missing/run.csv", "/dev/full", ".":
            self.run_case("churn", trace=path)
            (warning,) = self.err.splitlines()
            self.assertIn(f'cannot write the trace to "{path}"', warning)

    def test_file_size_limit_loses_only_the_tail(self) -> None:
        self.run_case("churn", file_limit=50_000, trace="run.csv")
        self.assertEqual(self.err.count("cannot write the trace"), 1)
        self.assertEqual(len(self.read("run.csv")), 50_000)
        events = self.events("run.csv")
        self.assertEqual(events, CHURN[: len(events)])

    def test_killed_process_loses_nothing(self) -> None:
        self.run_case("crash", trace="run.csv")
        self.assertEqual(self.events("run.csv"), CHURN)


if __name__ == "__main__":
    unittest.main()
