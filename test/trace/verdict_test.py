"""Verdicts and needed_bytes: verdict_test.py PATH_TO_CUCACHE PATH_TO_PLANTED."""

from __future__ import annotations

import json
import os
import pickle
import sys
import unittest
from pathlib import Path

from harness import MIB, CommandCase, Torch, planted

HERE = Path(__file__).resolve().parent

# The function that is to blame, and the size of the request that fails.
FAULTS = {
    "demand": ("forward", 256 * MIB),
    "fragmentation": ("keep_summary", 400 * MIB),
    "leak": ("leak", 24 * MIB),
}


def profiler(*events):
    """A profiler trace, from (name, address, bytes, total allocated)."""
    keys = {"Device Type": 1, "Device Id": 0, "Total Reserved": 1 << 38}
    return json.dumps(
        [
            {"name": name, "ts": time}
            | {"args": keys | {"Addr": at, "Bytes": size, "Total Allocated": total}}
            for time, (name, at, size, total) in enumerate(events)
        ]
    ).encode()


class VerdictTest(CommandCase):
    planted: str

    def record(self, fault, capacity, status, **options):
        before = dict(self.env)
        options = {"trace": "run.csv", "sim_capacity": capacity} | options
        self.env |= {f"CUCACHE_{name.upper()}": str(value) for name, value in options.items()}
        self.execute(self.planted, fault, status=status)
        self.env = before
        return "run.csv"

    def check_needed(self, trace):
        needed = self.replay(trace)["needed_bytes"]
        self.assertTrue(self.replay(trace, "--capacity", needed)["fits"])
        short = self.replay(trace, "--capacity", needed * 49 // 50, status=1)
        self.assertEqual((short["fits"], short["needed_bytes"]), (False, needed))
        return needed

    def check_verdict(self, trace, fault, culprit):
        verdict = self.replay(trace)["verdict"]
        self.assertEqual(verdict["cause"], fault, verdict["text"])
        self.assertIn(culprit, verdict["site"]["name"])
        self.assertIn(verdict["site"]["name"], verdict["text"])
        self.assertGreaterEqual(verdict[fault + "_bytes"], 400 * MIB)
        self.assertEqual(verdict["leak_bytes"] != 0, fault == "leak")
        if fault == "fragmentation":
            remedy = verdict["fits_with"]
            self.assertEqual(remedy["capacity_bytes"], 1024 * MIB)
            self.replay(trace, "--source", remedy["source"], "--capacity", "1GiB")
        elif fault == "demand":
            self.assertNotIn("fits_with", verdict)
        self.check_needed(trace)
        return verdict

    def test_planted_pytorch_programs(self):
        for fault, (culprit, failed) in FAULTS.items():
            with self.subTest(fault):
                trace = HERE / f"planted-{fault}.pickle.gz"
                verdict = self.check_verdict(trace, fault, culprit)
                self.assertEqual(verdict["failed_request"]["bytes"], failed)

    def test_planted_cucache_programs(self):
        culprits = {"demand": "Forward", "fragmentation": "KeepSummary", "leak": "Leak"}
        for fault, culprit in culprits.items():
            with self.subTest(fault):
                trace = self.record(fault, "1GiB", status=3, stacks=32)
                verdict = self.check_verdict(trace, fault, culprit)
                self.assertRegex(verdict["site"]["name"], f"^Tensor ← .*{culprit} ← ")
                if fault == "fragmentation":
                    self.record(fault, "1GiB", 0, source=verdict["fits_with"]["source"])
                # The program itself completes in what it is said to need.
                needed = self.replay(self.record(fault, "80GiB", 0))["needed_bytes"]
                self.record(fault, needed, status=0)
                self.record(fault, needed * 49 // 50, status=3)

    def test_a_recording_keeps_the_depth_that_is_asked_for(self):
        verdict = self.replay(self.record("leak", "1GiB", 3, stacks=2))["verdict"]
        inner, outer = verdict["site"]["stack"]
        self.assertRegex(inner, r"::Tensor\(unsigned long\) \[planted\+0x\w+\]$")
        self.assertIn("::Leak<int>(int) [planted+0x", outer)

    def test_a_failure_is_recorded_without_stacks(self):
        verdict = self.replay(self.record("demand", "2GiB", 3, limit="700MiB"))["verdict"]
        self.assertEqual(verdict["failed_request"], {"name": "", "bytes": 256 * MIB, "stack": []})
        self.assertIn("room for 700.00 MiB", verdict["text"])
        self.assertNotIn("stack", (self.folder / "run.csv").read_text())

    def test_a_site_has_its_whole_stack(self):
        figures = self.replay(self.write("run.pickle", planted("leak").snapshot()))
        self.assertEqual(
            figures["verdict"]["site"]["stack"],
            [
                "at::detail::empty_cuda(long)",
                "/v/site-packages/torch/nn.py:5 linear",
                "/src/util.py:7 tensor",
                "/src/train.py:4 leak",
                "/src/train.py:99 <module>",
            ],
        )

    def test_a_snapshot_of_the_last_steps_alone_gives_the_same_answer(self):
        torch = planted("leak")
        whole = self.replay(self.write("all.pickle", torch.snapshot()))
        for latest in (150, 155, 160):
            part = self.replay(self.write("part.pickle", torch.snapshot(latest)))
            self.assertLess(part["peak_live_bytes"], 300 * MIB)
            self.assertIn("older than the recording", " ".join(part["warnings"]))
            self.assertEqual(
                part["pools"][0]["whole_peak_live_bytes"],
                whole["pools"][0]["whole_peak_live_bytes"],
            )
            for key in ("cause", "demand_bytes", "leak_bytes", "site"):
                self.assertEqual(part["verdict"][key], whole["verdict"][key])
        self.check_needed("part.pickle")

    def test_conversion_keeps_the_answer(self):
        self.write("run.pickle", planted("leak").snapshot(155))
        self.cucache("convert", "run.pickle", "-o", "run.csv")
        before, after = self.replay("run.pickle"), self.replay("run.csv")
        for key in ("needed_bytes", "verdict", "pools", "events", "dropped_frees"):
            self.assertEqual(after[key], before[key])

    def test_a_leak_is_found_before_it_fails(self):
        self.write("run.pickle", planted("leak", 4096 * MIB).snapshot())
        verdict = self.replay("run.pickle")["verdict"]
        self.assertEqual((verdict["cause"], verdict["leak_bytes"]), ("leak", 828 * MIB))
        self.assertNotIn("failed_request", verdict)

    def test_one_forward_pass_is_no_leak(self):
        torch = Torch(4096 * MIB)
        for _ in range(12):
            for operator in ("norm", "attention", "project", "activate", "dropout"):
                scratch = torch.alloc(10 * MIB, "scratch")
                torch.alloc(12 * MIB, operator)
                torch.free(scratch)
        verdict = self.replay(self.write("run.pickle", torch.snapshot()))["verdict"]
        self.assertEqual((verdict["cause"], verdict["leak_bytes"]), ("demand", 0))

    def test_a_tensor_that_is_replaced_by_larger_ones_is_no_leak(self):
        torch = Torch(4096 * MIB)
        cache = torch.alloc(20 * MIB, "append")
        for size in range(22, 100, 2):
            cache, old = torch.alloc(size * MIB, "append"), cache
            torch.free(old)
        verdict = self.replay(self.write("run.pickle", torch.snapshot()))["verdict"]
        self.assertEqual(verdict["leak_bytes"], 0)

    def test_nameless_growth_is_a_leak_unless_it_is_given_back(self):
        step = "alloc,0,67108864\nfree,0\nalloc,{},8388608\n"
        rows = "op,id,bytes\n" + "".join(step.format(i) for i in range(1, 41))
        frees = "".join(f"free,{i}\n" for i in range(1, 41))
        for text, cause in [(rows, "leak"), (rows + frees, "demand")]:
            figures = self.replay(self.write("run.csv", text.encode()))
            self.assertEqual(figures["verdict"]["cause"], cause)

    def test_older_blocks_count_as_a_total_where_sizes_are_missing(self):
        older = 141 << 30
        events = [
            ("[memory]", 4096, 12 * MIB, older + 12 * MIB),
            ("[memory]", 8192, -(1 << 30), older - 1012 * MIB),
            ("[OutOfMemory]", 0, 3 << 30, older - 1012 * MIB),
        ]
        figures = self.replay(self.write("run.json", profiler(*events)))
        self.assertEqual(figures["peak_live_bytes"], 12 * MIB)
        wanted = older + 2060 * MIB
        self.assertEqual(figures["pools"][0]["whole_peak_live_bytes"], wanted)
        self.assertAlmostEqual(self.check_needed("run.json") / wanted, 1, delta=0.01)
        self.assertIn("only a total for 140.00 GiB", " ".join(figures["warnings"]))

    def test_the_first_releases_conversions_keep_their_older_total(self):
        self.write(
            "old.csv",
            b"# cucache trace, format 1, converted from x (PyTorch snapshot)\n"
            b"# device 0: its own allocator reserved up to 4294967296 bytes; "
            b"older blocks (not in this file) took 1073741824\n"
            b"op,id,bytes,rows,stream\nalloc,1,1024,,0\n",
        )
        figures = self.replay("old.csv")
        self.assertEqual((figures["events"], figures["peak_live_bytes"]), (1, 1024))
        self.assertGreater(figures["needed_bytes"], 1 << 30)

    def test_each_device_has_its_own_figure(self):
        rows = [f"alloc,{i},{(i + 1) * 100 * MIB},{i}\n" for i in range(3)]
        self.write("three.csv", ("op,id,bytes,device\n" + "".join(rows)).encode())
        needed = [pool["needed_bytes"] for pool in self.replay("three.csv")["pools"]]
        self.assertEqual([bytes_ // (10 * MIB) for bytes_ in needed], [10, 20, 30])
        self.assertEqual(self.check_needed("three.csv"), needed[2])
        text = self.cucache("replay", "three.csv", "--min-capacity").stdout
        for name in ("device 0", "device 1", "device 2", "min capacity"):
            self.assertRegex(text, name + r" .*\(1.0[01]x live\)")

    def test_a_low_limit_does_not_change_what_is_needed(self):
        self.write("run.pickle", planted("demand", 4096 * MIB).snapshot())
        capped = self.replay("run.pickle", "--limit", "512MiB", status=1)
        self.assertEqual(capped["needed_bytes"], self.replay("run.pickle")["needed_bytes"])
        self.assertIn("room for 512.00 MiB", capped["verdict"]["text"])

    def test_a_program_whose_first_request_fails(self):
        self.write("first.csv", b"op,id,bytes\nfail,,1073741824\n")
        self.assertGreaterEqual(self.check_needed("first.csv"), 1 << 30)
        self.cucache("report", "first.csv", "-o", "out.html")
        self.write("absurd.csv", b"op,id,bytes\nfail,,18446744073709551615\n")
        self.assertIn("taken for a bug", " ".join(self.replay("absurd.csv")["warnings"]))
        self.cucache("report", "absurd.csv", "-o", "out.html")

    def test_addresses_take_all_64_bits(self):
        for first, second in [(2**63 + 512, 2**64 - 512), (-512, -(2**63))]:
            calls = [(first, 512), (second, 1024), (first, -512), (4096, 256)]
            history = [
                {"action": "alloc" if size > 0 else "free_completed"}
                | {"addr": at, "size": abs(size)}
                for at, size in calls
            ]
            for data in (
                pickle.dumps({"device_traces": [history]}),
                profiler(*[("[memory]", at, size, -1) for at, size in calls]),
            ):
                figures = self.replay(self.write("wide", data))
                self.assertEqual(
                    (figures["events"], figures["peak_live_bytes"], figures["warnings"]),
                    (4, 1536, []),
                )

    def test_unknown_files_are_told_the_formats(self):
        for data in [
            b"\n\xf3\x8c\x02\x12\r/device:GPU:0\x1a\x9a\x01\x08\x01\x12\x06Stream",
            b'{"category":"operation","name":"allocate","numeric_args":{"size":8}}\n' * 2,
            b"[INFO][Allocator.inl:42]: allocate (256)\n",
            b"id,name\n1,x\n",
            b"PK\x03\x04\x14\x00",
            pickle.dumps([1, 2]),
        ]:
            error = self.cucache("replay", self.write("odd", data), status=2).stderr
            self.assertIn("a PyTorch profiler trace and an RMM log", error)

    def test_bad_json_is_located_by_byte(self):
        for data, byte in [
            (b'{"traceEvents": [{} {}]}', 20),
            (b'{"traceEvents": [{]}}', 18),
            (b'{"traceEvents": [{"name" "[memory]"}]}', 25),
            (b'{"traceEvents": [', 17),
        ]:
            error = self.cucache("replay", self.write("bad", data), status=2).stderr
            self.assertIn(f"at byte {byte},", error)


if __name__ == "__main__":
    VerdictTest.command = os.path.abspath(sys.argv.pop(1))
    VerdictTest.planted = os.path.abspath(sys.argv.pop(1))
    unittest.main()
