"""The pool's calls, with CuPy's real classes.

CuPy has its own copy of the CUDA runtime, which cannot reach the stand-in. So its
current device and stream are played here, and no array is ever computed.
"""

import ctypes
import gc
from types import SimpleNamespace

import cucache
import pytest
import torch
from tensors import GIB, MIB

pytestmark = pytest.mark.once


@pytest.fixture
def cupy(monkeypatch):
    cupy = pytest.importorskip("cupy")
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: 0)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: cupy.cuda.Stream.null)
    return cupy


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


def test_a_block_belongs_to_its_stream(cupy, monkeypatch):
    cucache.cupy.install()
    runtime, addresses = ctypes.CDLL(None), set()
    for side in (torch.cuda.Stream(), torch.cuda.Stream()):
        stream = SimpleNamespace(ptr=side.cuda_stream)
        monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda s=stream: s)
        block = cupy.cuda.alloc(MIB)
        fill = (ctypes.c_void_p(block.ptr), 0, ctypes.c_size_t(MIB))
        assert runtime.cudaMemsetAsync(*fill, ctypes.c_void_p(stream.ptr)) == 0
        addresses.add(block.ptr)
        del block
    assert len(addresses) == 2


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
