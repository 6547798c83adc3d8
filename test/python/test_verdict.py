"""Verdicts, Python's stacks and the page, on real PyTorch."""

import html
import json
import subprocess
import sys
from pathlib import Path

import cucache
import pytest
import torch

pytestmark = pytest.mark.once

HOPELESS = ["demand", "one_huge_request", "leak", "private_pools"]
CURABLE = [
    "pinned_segment",
    "small_blocks_pin",
    "side_stream",
    "growing_cache",
    "random_sizes",
    "capped",
    "on_cucache",
]


def test_typing_the_advice_makes_the_program_complete(tmp_path):
    programs = Path(__file__).with_name("out_of_memory.py")
    output = tmp_path / "verdicts.json"
    subprocess.run([sys.executable, programs, output, *HOPELESS, *CURABLE], check=True)
    verdicts = json.loads(output.read_text())
    for name in HOPELESS:
        assert "No setting will" in verdicts[name]["text"], name
    for name in CURABLE:
        assert set(verdicts[name]["cured"]) == {True}, (name, verdicts[name]["text"])


def test_a_recording_has_pythons_stacks(python, tmp_path):
    program = """
import cucache, torch
cucache.torch.install()
def weights():
    return torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
kept = weights()
"""
    trace = tmp_path / "run.csv"
    python(program, CUCACHE_TRACE=str(trace), CUCACHE_STACKS="8")
    text = html.unescape(cucache.page(trace).html)
    assert "Blocks from <string>:5 weights ← <string>:6 <module>" in text


def test_one_call_gives_the_page(tmp_path):
    kept = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
    for page in (cucache.page(), cucache.page(torch.cuda.memory_snapshot())):
        assert "with 64.00 MiB in use" in page.html
    page.save(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == page.html
    frame = page._repr_html_()
    assert html.unescape(frame.split('srcdoc="')[1].split('"')[0]) == page.html
    with pytest.raises(cucache.Error, match=r"absent\.pickle: cannot open"):
        cucache.page(tmp_path / "absent.pickle")
    del kept
