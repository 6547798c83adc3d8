"""The cucache command, end to end: command_test.py PATH_TO_CUCACHE."""

from __future__ import annotations

import csv
import gzip
import html.parser
import json
import os
import pickle
import resource
import sys
import unittest
from pathlib import Path
from typing import Any

from harness import MIB, CommandCase

HERE = Path(__file__).resolve().parent
KALDI = HERE.parents[1] / "bench/traces/kaldi-tdnn-infer.csv.gz"
VERSION1 = HERE / "version1.csv"


def snapshot() -> dict[str, Any]:
    """Two devices of a PyTorch run; snapshot.pickle is this, pickled."""
    base = 0x7F00_0000_0000
    frames = [
        {"filename": "??", "line": 0, "name": "unwind"},
        {"filename": "/v/site-packages/torch/nn.py", "line": 5, "name": "linear"},
        {"filename": "C:\\src\\model.py", "line": 12, "name": "forward"},
    ]

    def event(action: str, offset: int, size: int, **more: Any) -> dict[str, Any]:
        return {"action": action, "addr": base + offset, "size": size, **more}

    block = {"state": "active_allocated", "size": 512, "requested_size": 300}
    return {
        "segments": [{"device": 0, "total_size": 4 * MIB, "blocks": [block]}],
        "settings": {"pool": (0, -1), "fraction": 0.5, "on": True, "off": None},
        "device_traces": [
            [
                event("free_completed", 9000, 700),
                event("segment_alloc", 0, 2 * MIB),
                event("alloc", 0, 1000, stream=0, frames=frames),
                event("free_requested", 0, 1000),
                event("alloc", 1024, 300, stream=base, frames=frames[:2]),
                event("free_completed", 0, 1000),
                {"action": "oom", "size": 1 << 40},
            ],
            [event("alloc", 1 << 32, 5000, frames=[])],
        ],
    }


class Page(html.parser.HTMLParser):
    """The elements, attributes and text of a report."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.names: set[str] = set()
        self.text = ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.names |= {tag, *(name for name, _ in attrs)}

    def handle_data(self, data: str) -> None:
        self.text += data


class CommandTest(CommandCase):
    def refused(self, cause: str, *args: object, **more: Any) -> None:
        before = sorted(self.folder.iterdir())
        result = self.cucache(*args, status=2, **more)
        self.assertIn(cause, result.stderr)
        self.assertEqual(result.stdout, "")
        self.assertEqual(sorted(self.folder.iterdir()), before)

    def test_json_has_the_figures(self) -> None:
        figures = self.replay(KALDI, "--repeat", 2)
        self.assertEqual(figures["backend"], "sim")
        self.assertEqual(figures["events"], 24280)
        self.assertEqual(figures["peak_live_bytes"], 117417728)
        self.assertGreaterEqual(figures["peak_held_bytes"], 117417728)
        self.assertIn("ns_per_op", figures)
        self.assertNotIn("min_capacity_bytes", figures)
        calls = [one["driver_calls"] for one in figures["passes"]]
        self.assertEqual((len(calls), sum(calls)), (2, figures["driver_calls"]))

    def test_text_says_which_backend_ran(self) -> None:
        del self.env["CUCACHE_BACKEND"]
        text = self.cucache("replay", KALDI).stdout
        self.assertRegex(text, r"backend +(sim|cuda): ")
        self.assertRegex(text, r"peak live +111.98 MiB")
        self.assertRegex(text, r"^needs +a device of 1[12][0-9.]+ MiB")
        self.assertRegex(text, r"once warm .* stalls? .modelled")
        self.assertIn("hits", text)

    def test_priced_time_adds_the_drivers_prices(self) -> None:
        self.write("prices", b"cudaMalloc 4000000 0\ncudaFree 2000000 0\n")
        self.env["CUCACHE_SIM_PRICES"] = "prices"
        self.write("pair.csv", b"op,id,bytes\nalloc,1,8388608\nfree,1\n")
        cached = self.replay("pair.csv")
        self.assertGreaterEqual(cached["priced_ns_per_op"], 2e9)
        self.assertLess(cached["warm"]["priced_ns_per_op"], 1e9)
        self.assertEqual((cached["stalls"], cached["warm"]["stalls"]), (0, 0))
        self.assertEqual((len(cached["passes"]), cached["warm"]["pass"]), (1, 10))
        uncached = self.replay("pair.csv", "--no-cache", "--repeat", 3)
        self.assertGreaterEqual(uncached["warm"]["priced_ns_per_op"], 3e9)
        self.assertGreaterEqual(uncached["warm"]["stalls"], 1)
        self.assertEqual(uncached["modelled"], ["stalls", "priced_ns_per_op"])

    def test_flags_win_over_the_environment(self) -> None:
        self.env["CUCACHE_SOURCE"] = "direct"
        self.assertEqual(self.replay(VERSION1)["source"], "direct")
        flagged = self.replay(VERSION1, "--source", "segments")
        self.assertEqual(flagged["source"], "segments")
        self.replay(VERSION1, "--prefer", "overlap", "--stitch", "off")

    def test_work_that_does_not_fit_is_status_1(self) -> None:
        result = self.cucache("replay", KALDI, "--min-capacity", "--json")
        self.assertEqual(result.stderr, "")
        least = json.loads(result.stdout)["min_capacity_bytes"]
        self.cucache("replay", KALDI, "--capacity", least)
        for command in (["replay"], ["report", "-o", "out.html"]):
            for flag in ("--capacity", "--limit"):
                result = self.cucache(*command, KALDI, flag, "100MiB", status=1)
                self.assertIn("does not fit, at event", result.stderr)
        self.assertIn("In this replay, a request", Page(self.folder / "out.html").text)

    def test_bad_usage_is_status_2(self) -> None:
        self.refused("replay")
        self.refused("frobnicate", "frobnicate")
        self.refused("TRACE is required", "replay")
        self.refused("--output is required", "convert", KALDI)
        for flag, value in [
            ("--backend", "gpu"),
            ("--source", "heap"),
            ("--prefer", "speed"),
            ("--stitch", "maybe"),
            ("--memory-factor", "lots"),
            ("--capacity", "8 gallons"),
            ("--repeat", "0"),
            ("--device", "-1"),
        ]:
            self.refused(flag, "replay", KALDI, f"{flag}={value}")
        self.refused("memory_factor", "replay", KALDI, "--memory-factor=0.5")
        self.refused("--limit", "replay", KALDI, "--backend=cuda", "--capacity=1G")
        self.assertIn("--min-capacity", self.cucache("replay", "--help").stdout)

    def test_bad_input_is_status_2_and_writes_nothing(self) -> None:
        packed = KALDI.read_bytes()
        self.write("bad.csv", b"op,id,bytes\nalloc,1,8\nfree,2,\n")
        self.write("empty", b"")
        self.write("cut.gz", packed[:-100])
        self.write("corrupt.gz", packed[:-8] + bytes(8))
        self.write("cut.pickle", pickle.dumps(snapshot())[:-40])
        self.write("object.pickle", pickle.dumps({"segments": Path("x")}))
        self.write("bare.pickle", pickle.dumps({"segments": []}))
        for name, cause in [
            ("bad.csv", "bad.csv:3: id is '2', which is not live"),
            ("absent", "absent: cannot open it"),
            (".", "it is a folder"),
            ("empty", "the file is empty"),
            ("cut.gz", "gzip data is truncated"),
            ("corrupt.gz", "gzip data is corrupt"),
            ("cut.pickle", "pickle is truncated"),
            ("object.pickle", "nothing is run"),
            ("bare.pickle", "_record_memory_history"),
        ]:
            self.refused(cause, "replay", name)
            self.refused(cause, "convert", name, "-o", "out.csv")
        self.refused("bad.csv:3", "report", "bad.csv", "-o", "out.html")
        self.refused("limit of 200.00 KiB", "replay", KALDI, "--max-size=200KiB")
        self.refused("limit of 5 events", "replay", KALDI, "--max-events=5")

    def test_every_refusal_names_the_file(self) -> None:
        self.write("run.csv", b"op,id,bytes,tag\nset,,,source=direct\nalloc,1,8\n")
        self.refused("run.csv: initial_res", "replay", "run.csv", "--initial-reservation=1G")

    def test_a_limit_of_the_hosts_is_not_the_devices(self) -> None:
        # No host has this many addresses, whatever `ulimit -v` says.
        self.write("vast.csv", b"op,id,bytes\nalloc,1,%d\nalloc,2,%d\n" % ((100 << 40,) * 2))
        self.refused("vast.csv: this computer will not", "replay", "vast.csv")

    def test_only_filler_unpacks_past_the_limit(self) -> None:
        self.write("filler.gz", gzip.compress(b"{" + b" " * 20 * MIB))
        self.refused("600 times its packed size", "replay", "filler.gz")
        pairs = b"op,id,bytes\n" + b"alloc,1,256\nfree,1\n" * MIB
        self.write("pairs.gz", gzip.compress(pairs))
        self.assertEqual(self.replay("pairs.gz", "--no-verdict")["events"], 2 * MIB)

    def test_the_input_is_never_overwritten(self) -> None:
        trace = self.write("in.csv", VERSION1.read_bytes())
        (self.folder / "soft").symlink_to("in.csv")
        os.link(trace, self.folder / "hard")
        for command in ("convert", "report"):
            for name in ("./in.csv", "soft", "hard"):
                self.refused("it is the input", command, "in.csv", "-o", name)
        self.env.update(CUCACHE_TRACE="soft", CUCACHE_REPORT="hard")
        self.assertIn("names the input", self.cucache("replay", trace).stderr)
        self.assertEqual(trace.read_bytes(), VERSION1.read_bytes())

    def test_a_failed_write_keeps_the_old_output(self) -> None:
        def small_disk() -> None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

        old = self.write("out", b"old")
        for command in ("convert", "report"):
            args = (command, KALDI, "-o", old)
            self.refused("cannot write it", *args, preexec_fn=small_disk)
            self.assertEqual(old.read_bytes(), b"old")
        self.refused("cannot write it", "convert", KALDI, "-o", "absent/out")

    def test_conversion_is_stable(self) -> None:
        self.cucache("convert", VERSION1, "-o", "once.csv.gz")
        once = gzip.decompress((self.folder / "once.csv.gz").read_bytes()).decode()
        twice = self.cucache("convert", "-", "-o", "-", input=once).stdout
        self.assertEqual(once[once.index("\nop,") :], twice[twice.index("\nop,") :])
        self.assertEqual(
            self.replay("once.csv.gz")["pools"], self.replay(VERSION1)["pools"]
        )

    def test_snapshots_are_recognised_by_content(self) -> None:
        self.assertEqual(
            pickle.loads((HERE / "snapshot.pickle").read_bytes()), snapshot()
        )
        for protocol in range(2, 6):
            self.write("x.csv", gzip.compress(pickle.dumps(snapshot(), protocol)))
            result = self.cucache("convert", "x.csv", "-o", "-")
            self.assertEqual(
                [line for line in result.stdout.splitlines() if line[0] != "#"],
                [
                    "op,id,bytes,rows,stream,thread,device,kind,tag,alignment,stack",
                    'about,,,,,,,,"pytorch",,',
                    'about,,,,,,,,"lacks-start",,',
                    'frame,1,,,,,,,"C:\\src\\model.py:12 forward",,',
                    'frame,2,,,,,,,"/v/site-packages/torch/nn.py:5 linear",,1',
                    'frame,3,,,,,,,"unwind",,2',
                    'frame,4,,,,,,,"/v/site-packages/torch/nn.py:5 linear",,',
                    'frame,5,,,,,,,"unwind",,4',
                    "older,1,700,,legacy,0,0,,,512,",
                    "free,1,,,legacy,0,,,,,",
                    "held,,2097152,,0,0,0,,,,",
                    "held,,4194304,,0,0,0,,,,",
                    'alloc,2,1000,,legacy,0,0,,"model.py:12 forward",512,3',
                    'alloc,3,300,,1,0,0,,"nn.py:5 linear",512,5',
                    "free,2,,,legacy,0,,,,,",
                    "held,,4194304,,0,0,0,,,,",
                    "capacity,,0,,0,0,0,,,,",
                    "fail,,1099511627776,,legacy,0,0,,,512,",
                    "alloc,4,5000,,legacy,0,1,,,512,",
                ],
            )
        self.assertIn("dropped 1 free of blocks older", result.stderr)
        self.assertIn("devices 0 and 1", result.stderr)
        self.assertEqual(self.replay("x.csv", "--device", 1)["events"], 1)
        (pool,) = self.replay("x.csv", "--device", 0)["pools"]
        self.assertEqual(pool["recorded_reserved_bytes"], 4 * MIB)
        self.assertEqual(pool["older_bytes"], 700)

    def test_a_cut_recording_replays_with_a_warning(self) -> None:
        self.write("cut.csv", VERSION1.read_bytes()[:-12])
        result = self.cucache("replay", "cut.csv", "--json")
        self.assertIn("was cut off", result.stderr)
        self.assertEqual(json.loads(result.stdout)["events"], 7)

    def test_the_page_has_every_part_and_fetches_nothing(self) -> None:
        self.cucache("report", HERE / "snapshot.pickle", "-o", "out.html")
        page = Page(self.folder / "out.html")
        for part in [
            "Memory over time",
            "Address map at the failure",
            "Address map at the peak",
            "Flame graph at the failure",
            "Block ages",
            "Largest blocks",
            "nn.py:5 linear",
            "Hit rate",
            "Driver calls so far",
            "Reserved by PyTorch4.00 MiB",
            "it needs a device of 1.00 TiB or more",
            "What to do next",
            "dropped 1 free",
        ]:
            self.assertIn(part, page.text)
        self.assertFalse(page.names & {"link", "src", "href"})
        self.assertNotRegex(page.text, r"url\(|@import|\bnan\b")

    def test_a_tag_can_neither_start_a_formula_nor_reorder_a_line(self) -> None:
        tag = "a;=1+1;\u202eb"
        self.write("in.csv", f"op,id,bytes,tag\nalloc,1,8,{tag}\n".encode())
        converted = self.cucache("convert", "in.csv", "-o", "-").stdout
        self.assertNotIn(";=", converted)
        figures = self.replay("-", input=converted)
        self.assertEqual(figures["verdict"]["site"]["name"], tag)
        for command in (["replay"], ["replay", "--json"], ["report", "-o", "-"]):
            self.assertNotIn("\u202e", self.cucache(*command, "in.csv").stdout)

    def test_tags_and_names_stay_text(self) -> None:
        tag = "=1</title><em onclick='x'>&lt;"
        name = '<u>"a",=B1\n.csv'
        rows = f'op,id,bytes,tag\nalloc,1,8,"{tag}"\n'
        self.write(name, rows.encode())
        self.assertEqual(self.replay(name)["trace"], name.replace("\n", "\\x0a"))
        self.cucache("report", name, "-o", "out.html")
        page = Page(self.folder / "out.html")
        self.assertIn(tag, page.text)
        self.assertFalse(page.names & {"em", "u", "onclick"})
        converted = self.cucache("convert", name, "-o", "-").stdout
        cells = [cell for row in csv.reader(converted.splitlines()) for cell in row]
        self.assertIn("'" + tag, cells)
        self.assertEqual([cell for cell in cells if cell.startswith("=")], [])


if __name__ == "__main__":
    CommandTest.command = os.path.abspath(sys.argv.pop(1))
    unittest.main()
