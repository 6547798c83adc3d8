"""A MemPool owns its memory, on either allocator."""

import ctypes
import threading
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from tensors import GIB, MIB, empty


def test_a_mempool_holds_only_what_is_routed_to_it():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        inside = empty(32 * MIB)
    outside = empty(32 * MIB)
    assert pool.use_count() == 1
    assert [s["address"] for s in pool.snapshot()] == [inside.data_ptr()]

    address = inside.data_ptr()
    del inside
    torch.cuda.empty_cache()
    assert empty(32 * MIB).data_ptr() != address
    with torch.cuda.use_mem_pool(pool):
        assert empty(32 * MIB).data_ptr() == address
    del pool, outside
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


@pytest.mark.skipif(
    not hasattr(torch.cuda.MemPool, "from_py_allocator"), reason="PyTorch is too old"
)
def test_a_mempool_takes_segments_from_its_own_allocator():
    runtime, segments = ctypes.CDLL(None), {}

    def allocate(size, device, stream):
        block = ctypes.c_void_p()
        if size > GIB:
            return None
        assert runtime.cudaMalloc(ctypes.byref(block), ctypes.c_size_t(size)) == 0
        segments[block.value] = size
        return block.value

    def free(address, size, device, stream):
        assert segments.pop(address) == size
        assert runtime.cudaFree(ctypes.c_void_p(address)) == 0

    pool = torch.cuda.MemPool.from_py_allocator(allocate, free)
    with torch.cuda.use_mem_pool(pool):
        tensors = [empty(100), empty(100)]
        with pytest.raises(torch.OutOfMemoryError):
            empty(2 * GIB)
    assert segments == {tensors[0].data_ptr(): 2 * MIB}
    assert torch.cuda.memory_reserved() == 2 * MIB
    del tensors, pool
    assert segments == {}
    assert torch.cuda.memory_reserved() == 0


@pytest.mark.cucache_only
@pytest.mark.skipif(
    not hasattr(torch.cuda.MemPool, "from_py_allocator"), reason="PyTorch is too old"
)
def test_a_capture_does_not_begin_while_a_pool_is_being_released():
    runtime, side, steps = ctypes.CDLL(None), torch.cuda.Stream(), []
    graph, began = torch.cuda.CUDAGraph(), threading.Event()

    def capture():
        with torch.cuda.stream(side):
            graph.capture_begin(capture_error_mode="thread_local")
            steps.append("capture")
            began.set()
            empty(MIB).copy_(empty(MIB))
            graph.capture_end()

    def allocate(size, device, stream):
        block = ctypes.c_void_p()
        assert runtime.cudaMalloc(ctypes.byref(block), ctypes.c_size_t(size)) == 0
        return block.value

    def free(address, size, device, stream):
        thread.start()
        began.wait(0.5)
        steps.append(runtime.cudaFree(ctypes.c_void_p(address)))

    thread = threading.Thread(target=capture)
    pool = torch.cuda.MemPool.from_py_allocator(allocate, free)
    with torch.cuda.use_mem_pool(pool):
        empty(100)
    del pool
    thread.join()
    assert steps == [0, "capture"]


@pytest.mark.parametrize("lends", [False, True])
def test_a_mempool_lends_only_if_asked_to(lends):
    pool = torch.cuda.MemPool(use_on_oom=lends)
    with torch.cuda.use_mem_pool(pool):
        address = empty(5 * GIB).data_ptr()
    if lends:
        assert empty(4 * GIB).data_ptr() == address
    else:
        with pytest.raises(torch.OutOfMemoryError):
            empty(4 * GIB)


def test_a_mempool_may_keep_its_segments_whole():
    pool = torch.cuda.MemPool(no_split=True)
    with torch.cuda.use_mem_pool(pool):
        tensors = [empty(4 * MIB), empty(4 * MIB)]
    assert {s["address"] for s in pool.snapshot()} == {t.data_ptr() for t in tensors}


@pytest.mark.parametrize("cached", [0, GIB])
def test_a_mempool_takes_exactly_its_own_from_the_driver(probe, cached):
    weights, pool = empty(4 * GIB), torch.cuda.MemPool()
    empty(cached)
    before = probe.device_bytes(0)
    with torch.cuda.use_mem_pool(pool):
        inside = empty(256 * MIB)
    assert probe.device_bytes(0) == torch.cuda.memory_reserved() == before + 256 * MIB
    del inside, pool
    assert probe.device_bytes(0) == before >= weights.numel() + cached


@pytest.mark.parametrize("fraction", [0.75, 1.0])
def test_the_cache_is_released_for_a_mempool(fraction):
    torch.cuda.set_per_process_memory_fraction(fraction)
    pool = torch.cuda.MemPool()
    empty(5 * GIB)
    with torch.cuda.use_mem_pool(pool):
        empty(4 * GIB)
    assert torch.cuda.memory_reserved() == 4 * GIB
    assert torch.cuda.memory_stats()["num_alloc_retries"] == 1


def test_a_mempool_counts_against_the_fraction():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        inside = empty(3 * GIB)
    torch.cuda.set_per_process_memory_fraction(0.5)
    assert torch.cuda.get_per_process_memory_fraction() == 0.5
    with pytest.raises(torch.OutOfMemoryError):
        empty(2 * GIB)
    with pytest.raises(torch.OutOfMemoryError), torch.cuda.use_mem_pool(pool):
        empty(2 * GIB)
    # The pool is dead, and keeps its segment until someone needs the room.
    del pool, inside
    assert empty(4 * GIB).is_cuda


def test_a_storage_returns_to_its_address():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        storages = [empty(4 * MIB).untyped_storage() for _ in range(2)]
        address = storages[1].data_ptr()
        for storage in storages:
            storage.resize_(0)
        storages[1]._resize_with_addr_(4 * MIB, address)
        assert storages[1].data_ptr() == address
        assert torch.cuda.memory_allocated() == 4 * MIB
        with pytest.raises(RuntimeError):
            storages[0]._resize_with_addr_(4 * MIB, address)


PAUSE = """
import torch
from tensors import GIB, MIB, empty, filled, holds
from torch_memory_saver import torch_memory_saver as saver

def free():
    return torch.cuda.mem_get_info()[0]

weights = empty(4 * GIB)
empty(GIB)
with saver.region():
    cache = empty(256 * MIB)
torch.cuda.empty_cache()
ordinary = [filled(8 * MIB, 7) for _ in range(4)]
torch.cuda.synchronize()

before = free()
saver.pause()
assert free() == before + 256 * MIB
assert all(holds(tensor, 7) for tensor in ordinary)
saver.resume()
assert free() == before
assert holds(cache[:MIB].copy_(ordinary[0][:MIB]), 7)
"""


def test_torch_memory_saver_pauses_exactly_its_region(python_on_allocator):
    packages = Path(find_spec("torch_memory_saver").origin).parents[1]
    hook = packages / "torch_memory_saver_hook_mode_preload_cu13.abi3.so"
    python_on_allocator(PAUSE, preload=hook)
