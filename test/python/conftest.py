"""The tests run over the stand-in, once for each --allocator.

Kernels compute nothing there, but a copy between contiguous tensors is real, and
the stand-in finds any race between two copies. test/python/run runs them.
"""

import ctypes
import gc
import os
import shlex
import subprocess
import sys
from pathlib import Path

import cucache
import pytest
import torch
from cucache._compile import torch_flags
from filelock import FileLock

ROOT = Path(__file__).parents[2]
PRELOADED = os.environ.get("LD_PRELOAD", "").split()


def pytest_addoption(parser):
    parser.addoption(
        "--allocator", choices=["stock", "segments", "mapped"], default="segments"
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "cucache_only: it is not about the stock allocator"
    )
    config.addinivalue_line("markers", "once: it does not depend on --allocator")
    config.addinivalue_line("markers", "only(allocator): it is about that one")
    if not hasattr(ctypes.CDLL(None), "cucache_standin_control"):
        raise pytest.UsageError("run these tests with test/python/run")
    os.environ["HF_HUB_OFFLINE"] = "1"  # No test needs the network.
    allocator = config.getoption("allocator")
    # The stand-in reads these at its first call.
    os.environ.setdefault("CUCACHE_SIM_DEVICES", "2")
    os.environ["CUCACHE_SIM_CAPACITY"] = "8GiB"
    if allocator == "stock":
        os.environ["CUCACHE_STANDIN_FREE_WAITS"] = "1"  # It relies on that.
    else:
        cucache.torch.install(source=allocator)


def pytest_collection_modifyitems(config, items):
    left_out = {"stock": ["cucache_only", "once"], "mapped": ["once"], "segments": []}
    allocator = config.getoption("allocator")

    def runs(item):
        if only := item.get_closest_marker("only"):
            return only.args == (allocator,)
        return not any(map(item.get_closest_marker, left_out[allocator]))

    items[:] = filter(runs, items)


@pytest.fixture(scope="session")
def probe(request):
    source = Path(__file__).with_name("probe.cc")
    library = request.config.cache.mkdir("probe") / "probe.so"
    inputs = [source, Path(cucache.__file__), Path(torch.__file__)]
    newest = max(file.stat().st_mtime for file in inputs)
    with FileLock(library.with_suffix(".lock")):
        if not library.exists() or library.stat().st_mtime < newest:
            includes = [f"-I{ROOT}", f"-I{ROOT / 'allocator/include'}"]
            compiler = shlex.split(os.environ.get("CXX", "c++"))
            command = [
                *compiler,
                source,
                *includes,
                *torch_flags(),
                "-O0",
                "-o",
                library,
            ]
            subprocess.run(command, check=True)
    loaded = ctypes.CDLL(str(library))
    loaded.cache_info.restype = loaded.device_bytes.restype = ctypes.c_size_t
    loaded.take_violations.restype = ctypes.c_char_p
    return loaded


def settle():
    gc.collect()
    for device in range(torch.cuda.device_count()):
        torch.cuda.synchronize(device)
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()


@pytest.fixture(scope="session")
def quick_collections():
    """Leaves the imported modules' objects out of every later gc.collect()."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def clean_device(probe, quick_collections):
    """Each test starts with an empty cache, and must cause no race."""
    settle()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)
    settle()
    assert probe.take_violations().decode() == ""


@pytest.fixture
def python():
    """Runs a program in a new interpreter, and returns its output."""

    def run(program, preload=None, **variables):
        paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        if preload:
            variables["LD_PRELOAD"] = ":".join([str(preload), *PRELOADED])
        done = subprocess.run(
            [sys.executable, "-c", program],
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def python_on_allocator(request, python):
    """The same, on the allocator under test, which ALLOCATOR names."""
    allocator = request.config.getoption("allocator")
    install = f"import cucache; cucache.torch.install(source={allocator!r})"
    first = "" if allocator == "stock" else install
    return lambda program, **rest: python(first + program, ALLOCATOR=allocator, **rest)
