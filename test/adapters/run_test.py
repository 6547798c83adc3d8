#!/usr/bin/env python3
"""`cucache run` in the build tree, over the stand-in.

Usage: run_test.py CUCACHE PROGRAM PLUGIN CUDA_ROOT CUDA_LIBDIR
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
CUDA_ROOT, CUDA_LIBDIR = sys.argv[4:6]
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


def build(name, source, *flags):
    """Compiles C, to a library if its name says so, and returns its path."""
    subprocess.run(
        [
            *("cc", "-w", f"-I{CUDA_ROOT}/include", "-xc", "-", "-xnone", "-o", name),
            *(["-shared", "-fPIC"] if ".so" in name else []),
            *(f"-L{CUDA_LIBDIR}", "-L.", f"-Wl,-rpath,{Path.cwd()}", *flags),
        ],
        input=source,
        text=True,
        check=True,
    )
    return f"./{name}"


def cuda_program(body, *flags):
    source = f"""#include <cuda_runtime_api.h>
        #include <dlfcn.h>
        int main() {{ void *a, *b; {body} }}"""
    return build("app", source, *flags, "-lcudart")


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

    def test_children_keep_to_their_own_reports(self):
        dies = cuda_program("cudaMalloc(&a, 1); cudaFree(a); _exit(0);")
        run("--report", "r.json", "sh", "-c", '"$1"; "$0"; "$1"; "$0"', PROGRAM, dies)
        frees = [pool(report)["free_calls"] for report in Path().glob("r*.json")]
        self.assertEqual(sorted(frees), [1, 1, 3, 3])

    def test_the_report_is_written_however_the_program_ends(self):
        work = "cudaMalloc(&b, 1); for (int i = 0; i < 9; ++i) cudaMalloc(&a, 1), cudaFree(a);"
        for end, status in (("raise(15)", -15), ("raise(9)", -9), ("_exit(3)", 3)):
            program = cuda_program(f"{work} {end};")
            self.assertEqual(run("--report", "r.json", program).returncode, status)
            figures = pool("r.json")
            self.assertEqual((figures["malloc_calls"], figures["free_calls"]), (10, 9))
        text = run("--report", "stderr", program).stderr
        self.assertIn("live when the process died: 1 block\n", text)
        self.assertIn("nothing was allocated", run("--report", "stdout", "true").stdout)

    def test_unseen_libraries_are_named(self):
        static = ("-lcudart_static", "-Wl,--exclude-libs,ALL", "-lstdc++", "-s")
        build("libstatic.so", "int work() { return cudaFree(0); }", *static)
        build("libdriver.so", "int other() { return cuMemAlloc_v2(0, 1); }")
        build("libplain.so", 'int plain() { return dlopen("x", 1); }')
        flags = (
            "-Wl,--no-as-needed,--allow-shlib-undefined",
            "-lstatic",
            "-ldriver",
            "-lplain",
        )
        line = (
            "cucache: cannot see the allocations of "
            '"libdriver.so" (driver API), "libstatic.so" (static runtime)\n'
        )
        for body in ("cudaMalloc(&a, 1);", "cudaMalloc(&a, 1); abort();", ""):
            result = run("--report", "r.json", cuda_program(body, *flags))
            self.assertIn(line, result.stderr)
            unseen = json.loads(Path("r.json").read_text())["unseen_libraries"]
            names = sorted(Path(library["path"]).name for library in unseen)
            self.assertEqual(names, ["libdriver.so", "libstatic.so"])

    def test_another_major_version_keeps_its_runtime(self):
        Path("map").write_text("libcudart.so.11 { global: cuda*; };")
        runtime = "int cudaMalloc() { return 42; }"
        link = "-Wl,-soname,libcudart.so.11,--version-script=map"
        old = build("libcudart.so.11", runtime, link)
        build("libold.so", "int old() { return cudaMalloc(); }", old)
        alone = build("alone", "int main() { return old(); }", "-lold")
        mixed = cuda_program("return cudaMalloc(&a, 1) + old();", "-lold")
        for program, pools in ((alone, 0), (mixed, 1)):
            result = run("--report", "r.json", program)
            self.assertEqual(result.returncode, 42)
            self.assertRegex(result.stderr, r"CUDA 11, and .* built for CUDA \d+")
            self.assertEqual(
                len(json.loads(Path("r.json").read_text())["pools"]), pools
            )

    def test_a_library_that_is_loaded_late_can_share(self):
        share = "int share(void* p) { char h[64]; return cudaIpcGetMemHandle(h, p); }"
        build("libshare.so", share, "-lcudart")
        program = cuda_program("""cudaMalloc(&a, 1); cudaMalloc(&a, 1);
            int (*share)(void*) = dlsym(dlopen("./libshare.so", RTLD_LAZY), "share");
            cudaMalloc(&b, 1);
            return 10 * share(b) + share(a);""")
        result = run(program)
        self.assertEqual(result.returncode, 1)  # The earlier block is refused aloud.
        self.assertIn("set CUCACHE_SOURCE=direct", result.stderr)
        self.assertEqual(run("--source", "segments", program).returncode, 11)
        self.assert_quiet(run("--source", "direct", program))

    def test_no_cache_goes_beneath_pytorchs(self):
        build(
            "libc10_cuda.so",
            "int take(void** p) { return cudaMalloc(p, 1); }",
            "-lcudart",
        )
        result = run(
            "--report", "r.json", cuda_program("return take(&a);", "-lc10_cuda")
        )
        self.assertEqual(result.returncode, 0)
        self.assertIn("PyTorch's own allocator", result.stderr)
        self.assertEqual(json.loads(Path("r.json").read_text())["pools"], [])

    def test_a_program_can_ask_to_be_left_alone(self):
        program = cuda_program("""cudaMalloc(&a, 1);
            ((void (*)())dlsym(0, "cucachePreloadStandAside"))();
            return cudaMalloc(&b, 1) || cudaFree(b) || cudaFree(a);""")
        self.assert_quiet(run("--report", "r.json", program))
        figures = pool("r.json")
        self.assertEqual((figures["malloc_calls"], figures["free_calls"]), (1, 1))

    def test_a_machine_with_a_driver_is_not_sent_to_the_simulator(self):
        driver = "int cudaDriverGetVersion(int* v) { *v = 11040; return 0; }"
        result = run(
            cuda_program("return cudaMalloc(&a, 1);"),
            CUCACHE_STANDIN_ERROR="35",
            LD_PRELOAD=build("libold-driver.so", driver),
        )
        self.assertEqual(result.returncode, 35)
        self.assertRegex(result.stderr, r"CUDA 11\.4, and .* built for CUDA \d+\n")
        self.assertNotIn("simulat", result.stderr)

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
