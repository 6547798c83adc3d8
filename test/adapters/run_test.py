#!/usr/bin/env python3
"""`cucache run` in the build tree, over the stand-in.

Usage: run_test.py CUCACHE PROGRAM PLUGIN
"""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CUCACHE, PROGRAM, PLUGIN = (str(Path(path).resolve()) for path in sys.argv[1:4])
UNSEEN = "made no call that cucache could see"
PATIENCE = 120


def run(*words, **variables):
    return subprocess.run(
        [CUCACHE, "run", *words],
        env={**os.environ, "CUCACHE_STANDIN_STRICT": "1", **variables},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def start(script):
    """Starts a Python script under the command, and waits for its first line."""
    process = subprocess.Popen(
        [CUCACHE, "run", "--", sys.executable, "-uc", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    process.stdout.readline()
    return process


def pool(report):
    return json.loads(Path(report).read_text())["pools"][0]


class RunTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        os.chdir(folder.name)

    def assert_quiet(self, result):
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_the_program_is_served_in_every_mode(self):
        for mode in ("wait", "deferred", "async"):
            self.assert_quiet(run("--free-mode", mode, "--report", "r.json", PROGRAM))
            self.assertEqual(pool("r.json")["free_calls"], 3)

    def test_a_plugin_is_served(self):
        script = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).UseCuda())"
        self.assert_quiet(run("--report=r.json", sys.executable, "-c", script, PLUGIN))
        self.assertEqual(pool("r.json")["free_calls"], 3)

    def test_flags_come_before_variables(self):
        result = run(
            *("--source", "mapped", "--report", "r.json", "--", PROGRAM),
            CUCACHE_SOURCE="direct",
            CUCACHE_LIMIT="1GiB",
        )
        self.assert_quiet(result)
        self.assertEqual(pool("r.json")["source"], "mapped")
        self.assertEqual(pool("r.json")["limit"], 1 << 30)

    def test_a_failure_is_explained(self):
        result = run("--limit", "2MiB", "--", PROGRAM)
        self.assertEqual(result.returncode, 1)
        self.assertIn("cucache: out of memory", result.stderr)

    def test_children_write_where_the_command_was_run(self):
        shell = ("--", "sh", "-c", 'cd /; "$0"; "$0"', PROGRAM)
        self.assert_quiet(run("--trace", "%p.csv", "--report", "%p.json", *shell))
        self.assertEqual(len(list(Path().glob("*.csv"))), 2)
        self.assertEqual([pool(r)["free_calls"] for r in Path().glob("*.json")], [3, 3])
        self.assertIn("2 processes wrote", run("--trace", "t.csv", *shell).stderr)

    def test_the_programs_words_arrive_whole(self):
        words = ["[a,b]", "", "--limit", "--", "-h", "two words", "++", "replay"]
        for separator in (["--"], []):
            result = run(*separator, "printf", "%s\n", *words)
            self.assertEqual(result.stdout.split("\n")[:-1], words)

    def test_another_preload_is_kept(self):
        result = run("printenv", "LD_PRELOAD", LD_PRELOAD="libm.so.6")
        self.assertRegex(result.stdout, r"libcucache-preload\.so:libm\.so\.6\n$")

    def test_the_status_is_passed_on(self):
        result = run("sh", "-c", "exit 42")
        self.assertEqual(result.returncode, 42)
        self.assertIn(UNSEEN, result.stderr)
        for fatal in (signal.SIGSEGV, signal.SIGKILL, signal.SIGXFSZ):
            result = run("sh", "-c", f"ulimit -c 0; kill -{fatal.value} $$")
            self.assertEqual(result.returncode, -fatal)

    def test_a_program_that_cannot_start(self):
        Path("text").touch()
        for name, status in (("./absent", 127), ("absent", 127), ("./text", 126)):
            result = run("--", name)
            self.assertEqual(result.returncode, status)
            self.assertIn(f"cannot run '{name}'", result.stderr)
            self.assertNotIn(UNSEEN, result.stderr)

    def test_bad_usage_runs_nothing(self):
        for flags, variables, cause in (
            (["--free-mode", "soon"], {}, "--free-mode"),
            (["--limit", "lots"], {}, "--limit"),
            (["--memory-factor", "0.5"], {}, "memory_factor"),
            (["--reprot", "r"], {}, "--reprot"),
            (["--report", "absent/r"], {}, "No such file"),
            (["--trace", "."], {}, "Is a directory"),
            ([], {"CUCACHE_FREE_MODE": "soon"}, "CUCACHE_FREE_MODE"),
        ):
            result = run(*flags, "--", "touch", "ran", **variables)
            self.assertEqual(result.returncode, 2)
            self.assertIn(cause, result.stderr)
            self.assertFalse(Path("ran").exists())
        for words in ([], ["--"]):
            self.assertIn("name a program", run(*words).stderr)

    def test_signals_reach_the_program(self):
        script = """import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print()
sys.exit(signal.sigwait(signal.valid_signals()))"""
        for sent in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            with start(script) as process:
                process.send_signal(sent)
                self.assertEqual(process.wait(PATIENCE), sent)

    def test_the_program_dies_with_the_command(self):
        with start(f"import time; print(); time.sleep({2 * PATIENCE})") as process:
            process.kill()
            self.assertTrue(select.select([process.stdout], [], [], PATIENCE)[0])
            self.assertEqual(process.stdout.read(), "")

    def test_ctrl_c_arrives_once(self):
        # The lower signal is passed on first, so a second SIGINT would come
        # before the SIGTERM. Stopping the command keeps the two from merging.
        script = """import signal, sys
both = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, both)
print("ready")
signal.sigwait(both)
print("interrupted")
sys.exit(signal.sigwait(both))"""
        command, terminal = pty.fork()
        if command == 0:
            os.execv(CUCACHE, [CUCACHE, "run", sys.executable, "-uc", script])
        with open(terminal, "r+b", buffering=0) as screen:
            self.assertIn(b"ready", screen.readline())
            os.kill(command, signal.SIGSTOP)
            screen.write(b"\x03")
            self.assertIn(b"interrupted", screen.readline())
            os.kill(command, signal.SIGTERM)
            os.kill(command, signal.SIGCONT)
            status = os.waitpid(command, 0)[1]
        self.assertEqual(os.waitstatus_to_exitcode(status), signal.SIGTERM)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
