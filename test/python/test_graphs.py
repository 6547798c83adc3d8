"""CUDA graphs, which must act the same on either allocator."""

import ctypes

import pytest
import torch
from tensors import GIB, MIB, empty, filled, holds

# PyTorch's own state does not recover, so this has a process to itself.
RUINED = """
import cucache, gc, pytest, torch

cucache.torch.install()
with pytest.raises(RuntimeError, match="capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
    torch.empty(1 << 30, device="cuda")[0].item()
gc.collect()
torch.cuda.empty_cache()
assert torch.cuda.memory_reserved() < 1 << 30
"""


# The stream sanitizer cannot be turned off again.
TRACED = """
import cucache, faulthandler, gc, torch, torch.cuda._gpu_trace as trace

cucache.torch.install()
pool = torch.cuda.MemPool()
with torch.cuda.use_mem_pool(pool):
    shared, cycle = torch.empty(9, device="cuda"), [torch.empty(9, device="cuda")]
shared.record_stream(torch.cuda.Stream())
torch._C._activate_gpu_trace()
gc.disable()
cycle.append(cycle)
del cycle
trace.register_callback_for_event_record(lambda *_: gc.collect())
faulthandler.dump_traceback_later(60, exit=True)
del shared
gc.collect()
assert torch.cuda.memory_allocated() == 0
"""


def capture(function, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = function()
    return graph, result


@pytest.mark.once
def test_a_tracing_callback_may_free_a_pools_tensor(python):
    python(TRACED)


@pytest.mark.cucache_only
def test_a_graph_keeps_what_an_extension_allocates_in_it():
    runtime, library = ctypes.CDLL(None), ctypes.CDLL("libcucache.so.0")

    def use_scratch():
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        block, size = ctypes.c_void_p(), ctypes.c_size_t(MIB)
        assert library.cucacheMallocAsync(ctypes.byref(block), size, stream) == 0
        assert runtime.cudaMemsetAsync(block, 7, size, stream) == 0
        assert library.cucacheFreeAsync(block, stream) == 0

    graph, _ = capture(use_scratch)
    torch.cuda.empty_cache()
    others = [filled(MIB, 5) for _ in range(64)]
    graph.replay()
    assert all(holds(other, 5) for other in others)

    del graph, others
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_a_graph_does_not_keep_an_older_tensor_that_dies_in_it():
    source, older = filled(MIB, 1), [empty(GIB)]
    graph, _ = capture(lambda: (older.clear(), source.clone()))
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < GIB
    graph.replay()


def test_a_graph_keeps_its_memory_until_it_has_gone():
    source = filled(8 * MIB, 1)
    graph, result = capture(lambda fixed=source: fixed.clone().clone())
    torch.cuda.empty_cache()
    others = [filled(8 * MIB, 5) for _ in range(4)]
    for value in (2, 3):
        source.copy_(filled(8 * MIB, value))
        graph.replay()
        assert holds(result, value)
    assert all(holds(other, 5) for other in others)

    del graph, source, others
    torch.cuda.empty_cache()
    assert holds(result, 3)
    del result
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_a_capture_splits_and_merges_its_blocks():
    source = filled(100, 1)

    def work():
        empty(GIB)
        pieces = [empty(GIB // 4) for _ in range(4)]
        del pieces
        empty(GIB)
        return source.clone()

    capture(work)
    assert torch.cuda.max_memory_reserved() < 1.25 * GIB


def test_graphs_share_a_pool():
    source, pool = filled(64 * MIB, 4), torch.cuda.graph_pool_handle()
    graphs = [
        capture(lambda size=size: source[: size * MIB].clone()[:100].clone(), pool=pool)
        for size in (64, 48, 32, 16)
    ]
    segments = torch.cuda.memory_snapshot(pool)
    assert {segment["segment_pool_id"] for segment in segments} == {pool}
    assert sum(segment["total_size"] for segment in segments) == 66 * MIB
    for graph, _ in graphs:
        graph.replay()
    assert all(holds(result, 4) for _, result in graphs)


def test_a_capture_forks_to_a_side_stream():
    source, other, side = filled(MIB, 6), filled(MIB, 7), torch.cuda.Stream()

    def work():
        main, shared = torch.cuda.current_stream(), source.clone()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            copy = shared.clone()
        shared.record_stream(side)
        del shared
        reuse = other.clone()
        main.wait_stream(side)
        return copy, reuse

    graph, (copy, reuse) = capture(work)
    graph.replay()
    assert holds(copy, 6) and holds(reuse, 7)


def test_older_tensors_may_be_freed_in_a_capture():
    source, older = filled(MIB, 1), [filled(MIB, 2), filled(MIB, 3)]
    older[1].record_stream(torch.cuda.Stream())
    graph, result = capture(lambda: older.clear() or source.clone())
    graph.replay()
    assert holds(result, 1)


def test_a_dead_graphs_memory_serves_a_full_device():
    capture(lambda: empty(5 * GIB).numel())
    assert empty(6 * GIB).is_cuda


@pytest.mark.cucache_only  # The stock allocator's cudaMemGetInfo ruins the capture here.
def test_exhaustion_in_a_capture_leaves_the_allocator_working():
    with pytest.raises(torch.OutOfMemoryError):
        capture(lambda: (empty(5 * GIB), empty(5 * GIB)))
    assert empty(6 * GIB).is_cuda


@pytest.mark.once
@pytest.mark.skipif(torch.__version__ < "2.12", reason="it never ends a ruined capture")
def test_a_ruined_capture_leaves_the_allocator_working(python):
    python(RUINED)


@pytest.mark.cucache_only
def test_a_route_may_be_closed_and_opened_in_a_capture():
    """PyTorch 2.12 does that around a conditional node, and marks no capture."""
    runtime, side, pool = ctypes.CDLL(None), torch.cuda.Stream(), torch.cuda.MemPool()
    handle, graph = ctypes.c_void_p(side.cuda_stream), ctypes.c_void_p()
    with torch.cuda.stream(side):
        torch._C._cuda_beginAllocateCurrentStreamToPool(0, pool.id)
        assert runtime.cudaStreamBeginCapture(handle, 0) == 0
        torch._C._cuda_endAllocateToPool(0, pool.id)
        torch._C._cuda_beginAllocateCurrentStreamToPool(0, pool.id)
        for _ in range(2):
            empty(MIB).record_stream(torch.cuda.default_stream())
        torch._C._cuda_endAllocateToPool(0, pool.id)
        assert runtime.cudaStreamEndCapture(handle, ctypes.byref(graph)) == 0
    assert runtime.cudaGraphDestroy(graph) == 0
    for _ in range(2):
        torch._C._cuda_releasePool(0, pool.id)
    del pool
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_a_graphed_model_trains():
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU()).cuda()
    batch = torch.randn(8, 64, device="cuda", requires_grad=True)
    graphed = torch.cuda.make_graphed_callables(model, (batch,))
    graphed(batch).sum().backward()
    assert batch.grad.shape == batch.shape
    assert any(s["segment_pool_id"] != (0, 0) for s in torch.cuda.memory_snapshot())


def test_a_pool_returns_to_a_checkpoint():
    source = filled(MIB, 8)
    graph, result = capture(source.clone)
    pool, address = graph.pool(), result.data_ptr()
    state = torch._C._cuda_getCheckpointState(0, pool)
    del result
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set())

    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, {address})
    _, later = capture(source.clone, pool=pool)
    assert later.data_ptr() != address
    torch.cuda.caching_allocator_delete(address)


def test_reduce_overhead_records_a_branching_tree(monkeypatch):
    from torch._inductor import config, cudagraph_trees

    # Triton needs a real driver, but a matrix product is a call to cuBLAS.
    monkeypatch.setattr("torch.utils._triton.triton_hash_with_backend", lambda: "none")
    first = torch.compile(lambda x: x @ x, mode="reduce-overhead")
    left = torch.compile(lambda x: x @ x @ x, mode="reduce-overhead")
    right = torch.compile(lambda x: x.t() @ x, mode="reduce-overhead")
    x = torch.ones(256, 256, device="cuda")
    with config.patch(
        {"triton.slow_path_cudagraph_asserts": True, "compile_threads": 1}
    ):
        for branch in (left, left, left, right, right, right, left):
            torch.compiler.cudagraph_mark_step_begin()
            middle = first(x)
            assert branch(middle).data_ptr() != middle.data_ptr()
    manager = cudagraph_trees.get_manager(0, create_if_none_exists=False)
    assert manager.debug_checkpointing_counter > 0
    del manager, middle
    torch.compiler.reset()
