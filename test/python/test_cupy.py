"""The pool's calls, with CuPy's real classes.

CuPy has its own copy of the CUDA runtime, which cannot reach the stand-in. So its
current device and stream are played here, and no array is ever computed.
"""

import contextlib
import ctypes
import gc
from types import SimpleNamespace

import cucache
import pytest
import torch
from raw_streams import capturing, external_stream
from tensors import GIB, MIB, empty

pytestmark = pytest.mark.once


@pytest.fixture
def cupy(monkeypatch):
    import cupy

    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: 0)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: cupy.cuda.Stream.null)
    return cupy


@pytest.fixture
def on_external_stream(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda, "ExternalStream", SimpleNamespace)

    @contextlib.contextmanager
    def enter():
        with external_stream() as made, monkeypatch.context() as patch:
            stream = SimpleNamespace(ptr=made.cuda_stream)
            patch.setattr(cupy.cuda, "get_current_stream", lambda: stream)
            yield stream.ptr

    return enter


def fill(block, handle):
    where = (ctypes.c_void_p(block.ptr), 0, ctypes.c_size_t(MIB))
    assert ctypes.CDLL(None).cudaMemsetAsync(*where, ctypes.c_void_p(handle)) == 0


def test_the_pool_counts_and_gives_back(cupy):
    pool = cucache.cupy.install()
    block = cupy.cuda.alloc(1000)
    assert block.ptr % 512 == 0 and block.device_id == 0
    assert pool.used_bytes() == 1024
    assert pool.free_bytes() == pool.total_bytes() - 1024
    assert cupy.cuda.alloc(0).ptr == 0

    del block
    assert pool.used_bytes() == 0 < pool.total_bytes()
    pool.free_all_blocks()
    assert pool.total_bytes() == 0


def test_exhaustion_is_cupys_own_error(cupy):
    pool = cucache.cupy.install()
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.cuda.alloc(9 * GIB)
    pool.set_limit(size=64 * MIB)
    assert pool.get_limit() == 64 * MIB
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to"):
        cupy.cuda.alloc(65 * MIB)


def test_garbage_is_collected_before_memory_runs_out(cupy):
    cucache.cupy.install()
    cycle = [cupy.cuda.alloc(5 * GIB)]
    cycle.append(cycle)
    gc.collect()  # It is old now, so no collection comes to it soon.
    del cycle
    assert cupy.cuda.alloc(5 * GIB).ptr != 0


@pytest.mark.parametrize("limit", [str(2 * GIB), "25%"])
def test_cupys_limit_caps_its_arrays_and_no_tensor(cupy, monkeypatch, limit):
    monkeypatch.setenv("CUPY_GPU_MEMORY_LIMIT", limit)
    pool = cucache.cupy.install()
    block, tensor = cupy.cuda.alloc(GIB), empty(3 * GIB)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.cuda.alloc(GIB + 1)
    assert pool.get_limit() == 2 * GIB
    del block
    assert cupy.cuda.alloc(2 * GIB).ptr != tensor.data_ptr()


@pytest.mark.parametrize("limit", ["-1", "1GB", "101%", "%", "nan%"])
def test_a_bad_limit_is_named(cupy, monkeypatch, limit):
    monkeypatch.setenv("CUPY_GPU_MEMORY_LIMIT", limit)
    with pytest.raises(ValueError, match="CUPY_GPU_MEMORY_LIMIT must be"):
        cucache.cupy.install()


def test_without_pytorch_the_limit_caps_what_is_held(cupy, monkeypatch):
    monkeypatch.setattr("cucache._library.serves_torch", False)
    cucache.cupy.install().set_limit(fraction=0.25)
    assert cucache.stats().limit == 2 * GIB


def test_a_block_belongs_to_its_stream(cupy, monkeypatch):
    cucache.cupy.install()
    addresses = set()
    for side in (torch.cuda.Stream(), torch.cuda.Stream()):
        stream = SimpleNamespace(ptr=side.cuda_stream)
        monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda s=stream: s)
        block = cupy.cuda.alloc(MIB)
        fill(block, stream.ptr)
        side.synchronize()
        addresses.add(block.ptr)
        del block
    assert len(addresses) == 2


def test_an_external_stream_reuses_its_memory_and_never_waits(
    cupy, on_external_stream, probe
):
    pool = cucache.cupy.install()
    with on_external_stream() as handle:
        waits = probe.waits()
        for _ in range(20):
            fill(cupy.cuda.alloc(GIB), handle)
        older = cupy.cuda.alloc(GIB)
        with capturing(handle):
            del older
        assert probe.waits() == waits
    assert pool.used_bytes() == 0 and pool.total_bytes() < 2 * GIB
    assert cupy.cuda.alloc(7 * GIB + 512 * MIB).ptr != 0


def test_a_new_external_stream_may_have_an_old_ones_handle(cupy, on_external_stream):
    pool, handles = cucache.cupy.install(), set()
    for _ in range(4):
        with on_external_stream() as handle:
            handles.add(handle)
            fill(cupy.cuda.alloc(MIB), handle)
    assert len(handles) < 4
    pool.free_all_blocks()
    assert pool.total_bytes() == 0


def test_a_stream_outlives_its_block_in_a_cycle(cupy, monkeypatch):
    pool = cucache.cupy.install()
    used_at_death = []

    class Stream:
        ptr = torch.cuda.Stream().cuda_stream

        def __del__(self):
            used_at_death.append(pool.used_bytes())

    cycle = [Stream()]
    with monkeypatch.context() as patch:
        patch.setattr(cupy.cuda, "get_current_stream", lambda held=cycle: held[0])
        cycle += [cupy.cuda.alloc(MIB), cycle]
    del cycle
    gc.collect()
    assert used_at_death == [0]
