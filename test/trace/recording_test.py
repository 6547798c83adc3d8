"""Recordings, and the advice on them: recording_test.py CUCACHE PLANTED."""

from __future__ import annotations

import os
import shlex
import signal
import sys
import time
import unittest

from harness import MIB, CommandCase

# A program of planted.cc, its settings, and whether any setting makes it fit.
OUT_OF_MEMORY = [
    ("demand", {}, False),
    ("huge", {}, False),
    ("leak", {}, False),
    ("graphs", {}, False),
    ("fragmentation", {}, True),
    ("fragmentation", {"free_mode": "async", "prefer": "overlap"}, True),
    ("fragmentation", {"free_mode": "wait", "initial_reservation": "1GiB"}, True),
    ("streams", {"initial_reservation": "1GiB"}, True),
    ("odd", {"source": "direct"}, True),
    ("demand", {"sim_capacity": "2GiB", "limit": "700MiB"}, True),
]


class RecordingTest(CommandCase):
    planted: str

    def shell(self, line, status=0, **options):
        """Runs `line`, in which `planted` is the program, on a device of 1 GiB."""
        options = {"sim_capacity": "1GiB"} | options
        settings = [f"CUCACHE_{name.upper()}={value}" for name, value in options.items()]
        line = line.replace("planted", shlex.quote(self.planted))
        return self.execute("env", *settings, "bash", "-c", line, status=status)

    def test_typing_the_advice_makes_the_program_complete(self):
        for program, options, curable in OUT_OF_MEMORY:
            with self.subTest(program=program, **options):
                self.shell(f"planted {program}", 3, trace="run.csv", **options)
                verdict = self.replay("run.csv")["verdict"]
                self.assertEqual(len(verdict["advice"]), curable, verdict["text"])
                for line in verdict["advice"]:
                    self.assertIn(line, self.cucache("replay", "run.csv").stdout)
                    self.shell(f"{line}; planted {program}", **options)
                if not curable:
                    self.assertIn("No setting will", verdict["text"])
                    for source in ("mapped", "direct"):
                        self.shell(f"planted {program}", 3, source=source)

    def test_settings_that_failed_are_not_advised(self):
        rows = "alloc,1,1048576\nheld,,900000000\ncapacity,,1000000000\nfail,,200000000\n"
        self.write("run.csv", b"op,id,bytes\n" + rows.encode())
        verdict = self.replay("run.csv")["verdict"]
        self.assertEqual(verdict["advice"], ["export CUCACHE_SOURCE=mapped"])

    def test_advice_says_if_the_program_sets_the_option(self):
        rows = "set,,,source=direct\ncapacity,,1000000000,\nfail,,200000000,\n"
        self.write("run.csv", b"op,id,bytes,tag\n" + rows.encode())
        self.assertIn("sets `source` itself", self.replay("run.csv")["verdict"]["text"])

    def test_a_replay_has_the_programs_settings_and_device(self):
        self.shell("planted", trace="run.csv", source="mapped", sim_capacity="141GiB")
        figures = self.replay("run.csv")
        self.assertEqual((figures["source"], figures["capacity_bytes"]), ("mapped", 141 << 30))
        self.assertEqual((figures["needed_is_floor"], figures["warnings"]), (False, []))
        self.assertEqual(self.replay("run.csv", "--source", "direct")["source"], "direct")
        self.env["CUCACHE_SOURCE"] = "segments"
        self.assertEqual(self.replay("run.csv")["source"], "segments")

    def test_what_graphs_keep_is_demand(self):
        self.shell("planted graphs", trace="run.csv", sim_capacity="4GiB")
        self.cucache("convert", "run.csv", "-o", "again.csv")
        for name in ("run.csv", "again.csv"):
            figures = self.replay(name)
            self.assertGreaterEqual(figures["needed_bytes"], (128 + 1250) * MIB)
            self.assertGreaterEqual(figures["verdict"]["demand_bytes"], (128 + 1250) * MIB)
            self.assertIn("GraphPool", figures["verdict"]["text"])

    def test_a_recording_has_every_call_however_the_program_ends(self):
        endings = {"term": -signal.SIGTERM, "kill": -signal.SIGKILL, "abort": -signal.SIGABRT}
        for ending, status in (endings | {"_exit": 0, "return": 0}).items():
            with self.subTest(ending):
                line = f"ulimit -c 0; exec planted none {ending}"
                self.shell(line, status, trace="run.csv")
                figures = self.replay("run.csv")
                self.assertEqual(figures["events"], 4 + 3 * 8)
                cut = "cut short" in " ".join(figures["warnings"])
                self.assertEqual((cut, figures["needed_is_floor"]), (ending != "return",) * 2)

    def events_by_file(self):
        traces = self.folder.glob("run*.csv")
        return {path.name: self.replay(path, "--no-verdict")["events"] for path in traces}

    def test_a_child_gets_files_of_its_own(self):
        self.write("run.csv", b"from an earlier run")
        done = self.shell('planted parent "planted odd"', trace="run.csv", report="use.txt")
        events = self.events_by_file()
        self.assertEqual(events.pop("run.csv"), 28)
        ((name, count),) = events.items()
        self.assertEqual(count, 628)
        self.assertIn(name, done.stderr)
        self.assertIn("still live: 4 blocks", (self.folder / "use.txt").read_text())
        report = self.folder / name.replace("run", "use").replace("csv", "txt")
        self.assertIn("still live: 604 blocks", report.read_text())

    def test_the_ranks_of_a_job_get_a_file_each(self):
        line = "planted; for rank in 1 2 3; do planted & done; wait"
        self.shell(line, trace="run.csv", started=time.time_ns() - 50_000_000)
        self.assertEqual(list(self.events_by_file().values()), [28] * 4)

    def test_a_pipe_gets_the_same_rows(self):
        self.shell("planted | cat > piped.csv", trace="/dev/stdout")
        figures = self.replay("piped.csv")
        self.assertEqual((figures["events"], figures["warnings"]), (28, []))


if __name__ == "__main__":
    RecordingTest.command = os.path.abspath(sys.argv.pop(1))
    RecordingTest.planted = os.path.abspath(sys.argv.pop(1))
    unittest.main()
