"""PyTorch's memory calls, which must act the same on either allocator."""

import pickle

import pytest
import torch
from tensors import GIB, MIB, empty, filled, holds


def test_the_allocator_under_test_is_in_use(request):
    stock = request.config.getoption("allocator") == "stock"
    assert torch.cuda.get_allocator_backend() == ("native" if stock else "cucache")


def test_statistics_follow_the_tensors(probe):
    small, large = empty(1000), empty(32 * MIB)
    stats = torch.cuda.memory_stats()
    assert torch.cuda.memory_allocated() == 1024 + 32 * MIB
    assert torch.accelerator.memory_allocated() == 1024 + 32 * MIB
    assert stats["requested_bytes.all.current"] == 1000 + 32 * MIB
    assert stats["allocated_bytes.small_pool.current"] == 1024
    assert stats["active_bytes.large_pool.current"] == 32 * MIB
    assert stats["allocation.all.current"] == 2
    assert stats["num_device_alloc"] >= 1
    assert torch.cuda.memory_reserved() == probe.device_bytes(0)
    assert "Allocated memory" in torch.cuda.memory_summary()

    del small, large
    assert torch.cuda.memory_allocated() == 0
    assert torch.cuda.max_memory_allocated() == 1024 + 32 * MIB
    assert torch.cuda.memory_stats()["allocation.all.freed"] == 2


def test_peaks_and_totals_are_reset():
    kept = empty(1000)
    empty(GIB)
    torch.cuda.empty_cache()
    assert torch.cuda.max_memory_reserved() >= GIB > torch.cuda.memory_reserved()
    assert torch.cuda.memory_stats()["num_device_free"] >= 1

    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 1024
    assert torch.cuda.max_memory_reserved() == torch.cuda.memory_reserved()
    empty(256 * MIB)
    torch.cuda.empty_cache()
    assert 256 * MIB <= torch.cuda.max_memory_reserved() < GIB

    torch.cuda.reset_accumulated_memory_stats()
    stats = torch.cuda.memory_stats()
    assert stats["allocation.all.allocated"] == stats["num_device_free"] == 0
    assert stats["allocated_bytes.all.current"] == kept.numel() + 24


def test_empty_cache_gives_everything_back(probe):
    for size in (1, 3 * MIB, 100 * MIB):
        empty(size)
    assert probe.device_bytes(0) >= 100 * MIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == probe.device_bytes(0) == 0


def test_every_block_is_aligned_to_512_bytes():
    tensors = [empty(size) for size in (1, 255, 257, 513, 769, MIB + 1) * 4]
    assert {tensor.data_ptr() % 512 for tensor in tensors} == {0}
    assert empty(0).data_ptr() == 0


@pytest.mark.parametrize("size", [9 * GIB, 1 << 50, (1 << 63) - 1])
def test_exhaustion_is_pytorchs_own_error(size):
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. Tried to"):
        empty(size)
    assert holds(filled(100, 7), 7)


def test_a_full_device_gives_up_its_cache_and_then_fails():
    tensors = [empty(GIB) for _ in range(6)]
    with pytest.raises(torch.OutOfMemoryError):
        empty(3 * GIB)
    assert torch.cuda.memory_stats()["num_ooms"] == 1
    tensors.clear()
    assert empty(7 * GIB).numel() == 7 * GIB


def test_retries_count_the_flushes_of_a_full_device():
    empty(3 * GIB)
    assert torch.cuda.memory_stats()["num_alloc_retries"] == 0
    with torch.cuda.stream(torch.cuda.Stream()):
        empty(6 * GIB)
    assert torch.cuda.memory_stats()["num_alloc_retries"] == 1
    torch.cuda.empty_cache()
    assert torch.cuda.memory_stats()["num_alloc_retries"] == 1


def test_the_cache_can_be_turned_off(probe):
    cached = empty(MIB)
    before = probe.device_bytes(0)
    with torch.cuda.memory.caching_allocator_disabled():
        uncached = empty(GIB)
        assert probe.device_bytes(0) == before + GIB
        del uncached
    assert probe.device_bytes(0) == before
    del cached
    assert torch.cuda.memory_allocated() == 0


@pytest.mark.parametrize("side", [False, True])
def test_a_lazy_clone_shares_memory_on_its_own_stream(side):
    with torch.cuda.stream(torch.cuda.Stream() if side else None):
        first = empty(8 * MIB)
        clones = [first._lazy_clone()]
    assert torch.cuda.memory_allocated() == 8 * MIB
    with torch.cuda.stream(torch.cuda.Stream()):
        clones.append(first._lazy_clone())
    assert torch.cuda.memory_allocated() == 16 * MIB


def test_observers_hear_of_exhaustion():
    heard = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *call: heard.append(call[:2]))
    with pytest.raises(torch.OutOfMemoryError):
        empty(9 * GIB)
    assert heard == [(0, 9 * GIB)]


def test_the_memory_fraction_is_a_limit():
    kept = empty(GIB)
    torch.cuda.set_per_process_memory_fraction(0.25)
    assert torch.cuda.get_per_process_memory_fraction() == 0.25
    empty(512 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        empty(kept.numel() + 64 * MIB)
    assert torch.cuda.max_memory_reserved() <= 2 * GIB
    empty(3 * GIB, "cuda:1")

    torch.cuda.set_per_process_memory_fraction(0.0)
    with pytest.raises(torch.OutOfMemoryError):
        empty(GIB)
    torch.cuda.set_per_process_memory_fraction(1.0)
    empty(4 * GIB)


def test_the_profiler_sees_each_allocation_and_free():
    cpu = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=cpu, profile_memory=True) as profile:
        empty(4 * MIB)
    events = profile.profiler.kineto_results.events()
    assert [e.nbytes() for e in events if e.name() == "[memory]"] == [4 * MIB, -4 * MIB]


def test_cache_info_gives_cudnn_the_largest_block(probe):
    empty(6 * GIB)
    assert 6 * GIB <= probe.cache_info(0) <= 8 * GIB
    kept = empty(6 * GIB)
    assert 0 < probe.cache_info(0) <= 8 * GIB - kept.numel()


def test_raw_blocks():
    for stream in (None, torch.cuda.Stream()):
        block = torch.cuda.caching_allocator_alloc(1000, stream=stream)
        assert torch.cuda.memory_allocated() == 1024
        torch.cuda.caching_allocator_delete(block)
        assert torch.cuda.memory_allocated() == 0


def test_each_device_has_its_own_figures():
    there = filled(2 * MIB, 3).to("cuda:1")
    assert [torch.cuda.memory_allocated(device) for device in (0, 1)] == [0, 2 * MIB]
    assert holds(there, 3)


def blocks_of(segments):
    for segment in segments:
        assert segment["total_size"] == sum(b["size"] for b in segment["blocks"])
        yield from segment["blocks"]


def test_a_snapshot_maps_all_the_memory():
    tensors = [empty(size) for size in (100, 5000, 3 * MIB, 40 * MIB, 7 * MIB)]
    del tensors[3]
    tensors.append(empty(39 * MIB))
    segments = torch.cuda.memory_snapshot()
    assert {
        block["address"]: block["requested_size"]
        for block in blocks_of(segments)
        if block["state"] == "active_allocated"
    } == {tensor.data_ptr(): tensor.numel() for tensor in tensors}
    assert sum(s["allocated_size"] for s in segments) == torch.cuda.memory_allocated()
    assert sum(s["total_size"] for s in segments) == torch.cuda.memory_reserved()


def test_the_history_and_the_figures_follow_the_segments(request):
    torch.cuda.memory._record_memory_history(stacks="python")
    try:
        kept = [empty(size * MIB) for size in (100, 700)]
        empty(GIB)
        torch.cuda.empty_cache()
        torch.cuda.memory._annotate_tensor(kept[0], "a note")
        snapshot = torch.cuda.memory._snapshot()
    finally:
        torch.cuda.memory._record_memory_history(None)

    def total(*actions):
        return sum(event["size"] for event in events if event["action"] in actions)

    events, stats = snapshot["device_traces"][0], torch.cuda.memory_stats()
    assert (
        total("segment_alloc", "segment_map") == stats["reserved_bytes.all.allocated"]
    )
    assert (
        total("segment_free", "segment_unmap") == stats["reserved_bytes.all.freed"] > 0
    )
    (note,) = (event for event in events if event["action"] == "annotate")
    assert (note["addr"], note["user_metadata"]) == (kept[0].data_ptr(), "a note")

    mapped = request.config.getoption("allocator") == "mapped"
    assert snapshot["allocator_settings"]["expandable_segments"] == mapped
    assert snapshot["allocator_settings"]["max_split_size"] == -1
    whole = [s for s in snapshot["segments"] if not s["is_expandable"]]
    assert len(whole) == stats["segment.all.current"] == (0 if mapped else 2)
    taken = {(e["addr"], e["size"]) for e in events if e["action"] == "segment_alloc"}
    for segment in whole:
        assert (segment["address"], segment["total_size"]) in taken
        assert segment["frames"][0]["name"] == "empty"


def test_history_has_each_call_and_its_stack(tmp_path):
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=1000)
    try:
        kept = empty(1000)
        address = empty(2 * MIB).data_ptr()
        torch.cuda.memory._dump_snapshot(tmp_path / "snapshot.pickle")
    finally:
        torch.cuda.memory._record_memory_history(None)

    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())
    calls = [e for e in snapshot["device_traces"][0] if "segment" not in e["action"]]
    assert [(call["action"], call["addr"], call["size"]) for call in calls[:4]] == [
        ("alloc", kept.data_ptr(), 1000),
        ("alloc", address, 2 * MIB),
        ("free_requested", address, 2 * MIB),
        ("free_completed", address, 2 * MIB),
    ]
    (block,) = (b for b in blocks_of(snapshot["segments"]) if b["state"] != "inactive")
    for frames in (calls[0]["frames"], block["frames"]):
        assert [frame["name"] for frame in frames[:1]] == ["empty"]
