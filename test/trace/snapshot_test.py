"""What a verdict tells a user of PyTorch: snapshot_test.py PATH_TO_CUCACHE."""

from __future__ import annotations

import os
import pickle
import sys
import unittest

from harness import GIB, MIB, CommandCase, Snapshot

EXPANDABLE = "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"


class SnapshotTest(CommandCase):
    def judge(self, snapshot, *flags):
        """The figures, which must be the same once the file is converted."""
        data = snapshot.data() if isinstance(snapshot, Snapshot) else snapshot
        figures = self.replay(self.write("run.pickle", pickle.dumps(data)), *flags)
        self.cucache("convert", "run.pickle", "-o", "run.csv")
        self.assertEqual(self.replay("run.csv", *flags)["verdict"], figures["verdict"])
        return figures

    def assert_needs(self, figures, size):
        self.assertTrue(size <= figures["needed_bytes"] <= 1.1 * size, figures["needed_bytes"])

    def test_pytorchs_own_waste_comes_first(self):
        snapshot = Snapshot()
        for _ in range(10):
            snapshot.alloc(100 * MIB, "train.py:10", spare=100 * MIB)
        verdict = self.judge(snapshot)["verdict"]
        self.assertEqual(verdict["cause"], "fragmentation")
        self.assertEqual(verdict["fragmentation_bytes"], 1000 * MIB)
        self.assertEqual(verdict["expandable_reserved_bytes"], 1000 * MIB)
        self.assertEqual(verdict["advice"][0], EXPANDABLE)
        text = self.cucache("replay", "run.pickle").stdout
        self.assertLess(text.index("PyTorch reserved up to 1.95 GiB"), text.index("cucache"))

    def test_idle_cache_is_not_the_cause(self):
        snapshot = Snapshot()
        for size in (100, 110, 120):
            snapshot.free(snapshot.alloc(size * MIB, "train.py:10"))
        verdict = self.judge(snapshot)["verdict"]
        self.assertEqual((verdict["cause"], verdict["fragmentation_bytes"]), ("demand", 210 * MIB))
        self.assertIn("210.00 MiB was idle cache", verdict["text"])

    def test_expandable_segments_are_not_advised_twice(self):
        snapshot = Snapshot()
        snapshot.alloc(100 * MIB, "train.py:10", spare=100 * MIB)
        snapshot.segments[0]["is_expandable"] = True
        self.assertNotIn("xpandable", self.judge(snapshot)["verdict"]["text"])

    def test_a_large_card_is_simulated_at_its_own_size(self):
        snapshot = Snapshot()
        for _ in range(35):
            snapshot.alloc(4 * GIB, "train.py:10")
        snapshot.fail(2 * GIB, GIB, "train.py:99")
        figures = self.judge(snapshot)
        self.assertEqual(figures["capacity_bytes"], 141 * GIB)
        self.assertIn("train.py:99", figures["verdict"]["failed_request"]["name"])
        self.assertIn("No setting will", figures["verdict"]["text"])

    def test_a_cap_is_told_from_a_full_device(self):
        for earlier in (0, 1):
            snapshot = Snapshot()
            for _ in range(earlier):
                snapshot.alloc(100 * MIB, "train.py:2")
            snapshot.fail(600 * MIB, 900 * MIB, "train.py:3")
            advice = self.judge(snapshot)["verdict"]["advice"]
            self.assertEqual(advice, ["torch.cuda.set_per_process_memory_fraction(1.0)"])

    def test_a_snapshot_from_cucache_gets_only_other_settings(self):
        snapshot = Snapshot()
        snapshot.alloc(100 * MIB, "train.py:2", spare=800 * MIB)
        snapshot.fail(400 * MIB, 100 * MIB, "train.py:3")
        settings = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cucache,source:segments"}
        verdict = self.judge(snapshot.data() | {"allocator_settings": settings})["verdict"]
        line = 'import cucache; cucache.torch.install(source="mapped")'
        self.assertEqual(verdict["advice"], [line])

    def test_a_private_pool_is_not_free(self):
        for says_pool in (True, False):  # Older versions say it only of segments.
            snapshot = Snapshot()
            for graph in range(1, 4):
                snapshot.free(snapshot.alloc(100 * MIB, "serve.py:5", pool=(graph, 0)))
            snapshot.alloc(100 * MIB, "serve.py:9")
            if not says_pool:
                for event in snapshot.events:
                    del event["pool_id"]
            figures = self.judge(snapshot)
            self.assert_needs(figures, 400 * MIB)
            site = figures["verdict"]["site"]
            self.assertEqual((site["name"], site["bytes"]), ("private pool: serve.py:5 f", 300 * MIB))

    def test_a_private_pool_that_is_released_is_free(self):
        snapshot = Snapshot()
        segment = snapshot.alloc(100 * MIB, "serve.py:5", pool=(1, 0))
        snapshot.free(segment)
        snapshot.release(segment)
        snapshot.alloc(100 * MIB, "serve.py:9")
        self.assert_needs(self.judge(snapshot), 100 * MIB)

    def test_a_cut_history_gives_a_floor(self):
        snapshot = Snapshot()
        snapshot.alloc(100 * MIB, "train.py:2")
        snapshot.free(snapshot.alloc(700 * MIB, "train.py:3"))
        self.assertFalse(self.judge(snapshot)["needed_is_floor"])
        snapshot.events.clear()
        snapshot.free(snapshot.alloc(20 * MIB, "train.py:5"))
        figures = self.judge(snapshot)
        self.assertTrue(figures["needed_is_floor"])
        self.assertIn("max_entries", " ".join(figures["warnings"]))
        self.assertNotIn(EXPANDABLE, figures["verdict"]["advice"])

    def test_skipped_actions_add_nothing(self):
        for skipped in (["free_completed"], ["free_requested", "free_completed"]):
            snapshot = Snapshot()
            for _ in range(10):
                snapshot.free(snapshot.alloc(100 * MIB, "train.py:3"))
            snapshot.alloc(100 * MIB, "train.py:4")
            snapshot.events = [one for one in snapshot.events if one["action"] not in skipped]
            self.assert_needs(self.judge(snapshot), 100 * MIB)

    def test_the_final_state_alone_gets_a_verdict(self):
        snapshot = Snapshot()
        for _ in range(50):
            snapshot.alloc(16 * MIB, "hooks.py:25")
        marker = {"action": "snapshot", "addr": 0, "size": 0}
        for data in (
            snapshot.segments,
            {"segments": snapshot.segments},
            {"segments": snapshot.segments, "device_traces": [[marker]]},
        ):
            figures = self.judge(data)
            self.assert_needs(figures, 800 * MIB)
            self.assertEqual(figures["verdict"]["site"]["name"], "hooks.py:25 f")
            self.assertIn("no history", " ".join(figures["warnings"]))
        self.cucache("report", "run.pickle", "-o", "out.html")

    def test_generated_files_fold_into_their_caller(self):
        for folder in ("/tmp/torchinductor_me/ab", "/cache/ab"):
            snapshot = Snapshot()
            snapshot.alloc(50 * MIB, "data.py:7")
            for line in range(10):
                generated = f"{folder}/c{'ab2' * 17}.py:{line}"
                snapshot.alloc(20 * MIB, generated, f"/lib/python3/x.py:{line}", "model.py:42")
            site = self.judge(snapshot)["verdict"]["site"]
            self.assertEqual((site["name"], site["bytes"]), ("model.py:42 f", 200 * MIB))

    def test_the_largest_site_with_a_stack_is_named(self):
        snapshot = Snapshot()
        snapshot.alloc(900 * MIB)
        snapshot.alloc(20 * MIB, "train.py:8")
        verdict = self.judge(snapshot)["verdict"]
        self.assertEqual(verdict["site"]["name"], "train.py:8 f")
        self.assertIn("900.00 MiB has no tag or stack", verdict["text"])
        self.assertIn("_record_memory_history()", verdict["text"])


if __name__ == "__main__":
    SnapshotTest.command = os.path.abspath(sys.argv.pop(1))
    unittest.main()
