"""What cucache adds to PyTorch, and what it refuses."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cucache
import pytest
import torch
from tensors import GIB, MIB, empty

pytestmark = pytest.mark.cucache_only


def test_the_backward_thread_shares_the_default_streams_cache():
    address = empty(64 * MIB).data_ptr()
    before = cucache.stats()
    with ThreadPoolExecutor() as pool:
        assert pool.submit(lambda: empty(64 * MIB).data_ptr()).result() == address
    after = cucache.stats()
    assert (after.hits - before.hits, after.stalls - before.stalls) == (1, 0)


@pytest.mark.parametrize("side", [False, True])
def test_a_hit_only_asks_for_the_device_and_about_a_capture(probe, side):
    with torch.cuda.stream(torch.cuda.Stream() if side else None):
        probe.calls_for_pair(MIB)
        probe.calls_for_pair(MIB)
        # There are two devices here. With one, tested below, the default stream
        # needs no call.
        assert probe.calls_for_pair(MIB) <= 3


def test_stats_trim_report_and_tags():
    with cucache.tag('a "name" \N{SNOWMAN}'):
        named = empty(3 * MIB)
        with pytest.raises(torch.OutOfMemoryError, match="\N{SNOWMAN}"):
            empty(9 * GIB)
    unnamed = empty(MIB)
    assert cucache.stats().in_use_bytes == cucache.stats(0).in_use_bytes == 4 * MIB
    assert cucache.stats(1).in_use_bytes == 0
    assert "\N{SNOWMAN}" in cucache.report()
    blocks = json.loads(cucache.report("json"))["pools"][0]["largest_live_blocks"]
    assert [block["tag"] for block in blocks] == ['a "name" \N{SNOWMAN}', ""]

    del named, unnamed
    held = cucache.stats().held_bytes
    assert cucache.trim(floor=held) == 0
    assert cucache.trim() == held
    assert torch.cuda.memory_reserved() == 0


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: cucache.stats(7), "no device 7"),
        (lambda: cucache.stats(-1), "no device -1"),
        (lambda: cucache.trim(-1), "floor must be"),
        (lambda: cucache.report("xml"), "'text' or 'json'"),
    ],
)
def test_bad_arguments_are_named(call, words):
    empty(1)
    with pytest.raises(ValueError, match=words):
        call()


def test_a_second_install_changes_nothing():
    cucache.torch.install()
    with pytest.raises(cucache.Error, match="already PyTorch's allocator"):
        cucache.torch.install(limit="1GiB")
    assert cucache.stats().limit == 0


@pytest.mark.once
def test_the_command_reports_on_a_snapshot(tmp_path):
    torch.cuda.memory._record_memory_history(stacks="python")
    try:
        for size in (1, 20, 3):
            empty(size * MIB)
        torch.cuda.memory._dump_snapshot(tmp_path / "snapshot.pickle")
    finally:
        torch.cuda.memory._record_memory_history(None)
    command = [
        sys.executable,
        "-m",
        "cucache",
        "report",
        "snapshot.pickle",
        "-o",
        "page.html",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert "tensors.py" in (tmp_path / "page.html").read_text()


REFUSALS = """
import os, sys, warnings
from unittest import mock
import cucache, pytest, torch

def refused(words, kind=cucache.Error, **options):
    with pytest.raises(kind, match=words):
        cucache.torch.install(**options)
    assert torch._C._cuda_getAllocatorBackend() == "native"

with mock.patch.dict(sys.modules, torch=None):
    refused("pip install torch")
with mock.patch("torch.version.cuda", None):
    refused("without CUDA. Install a PyTorch for CUDA 13")
with mock.patch("torch.version.cuda", "12.8"):
    refused("uses CUDA 12, .* uses CUDA 13. .*-Dtoolkit")
with mock.patch("torch.cuda.get_allocator_backend", lambda: "cudaMallocAsync"):
    refused("already been changed, to 'cudaMallocAsync'")
refused("no option .colour.", ValueError, colour="red")
refused("memory_factor .* at least 1", ValueError, memory_factor=0.5)
refused("is sim", ValueError, backend="sim")
refused("limit must be", TypeError, limit=None)
with mock.patch.dict(os.environ, CXX="no-such-compiler", CUCACHE_CACHE_DIR=os.environ["NEW"]):
    refused("no 'no-such-compiler'. Install one", limit="1GiB")
    os.environ["CXX"] = "false"
    refused("does not compile with false")
    os.environ["CUCACHE_CACHE_DIR"] = os.environ["NEW"] + "/file/folder"
    open(os.environ["NEW"] + "/file", "w").close()
    refused("Set CUCACHE_CACHE_DIR")
torch.empty(1, device="cuda")
refused("before the first CUDA tensor")
"""


@pytest.mark.once
def test_install_names_each_obstacle_and_its_remedy(python, tmp_path):
    python(REFUSALS, NEW=str(tmp_path))


LATE = """
import ctypes, os, cucache, pytest, torch

torch.cuda.set_device(0)
torch.cuda.set_per_process_memory_fraction(0.5)
with pytest.warns(UserWarning, match="not read max_split_size_mb in PYTORCH_ALLOC_CONF. "):
    cucache.torch.install(memory_factor=1.5)
tensor = torch.empty(1, device="cuda")
assert cucache.stats().live_blocks == 1 and cucache.stats().limit == 4 << 30
assert '"memory_factor":1.5' in cucache.report("json").replace(" ", "")
settings = torch.cuda.memory._snapshot()["allocator_settings"]
assert settings["PYTORCH_CUDA_ALLOC_CONF"].endswith(",backend:cucache,source:mapped")

probe = ctypes.CDLL(os.environ["PROBE"])
assert [probe.calls_for_pair(1000) for _ in range(3)][-1] == 0
"""


@pytest.mark.once
def test_install_on_one_started_device_with_no_compiler(python, probe):
    python(
        LATE,
        CUCACHE_SIM_DEVICES="1",
        CXX=os.devnull,  # The library is in the cache by now.
        PROBE=probe._name,
        PYTORCH_ALLOC_CONF="max_split_size_mb:128,expandable_segments:True,pinned_use_background_threads:False",
    )
