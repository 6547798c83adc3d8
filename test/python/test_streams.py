"""A block is never reused while a stream may be using it, on either allocator."""

import contextlib
import random
import threading

import pytest
import torch
from raw_streams import capturing, external_stream
from tensors import GIB, MIB, empty, filled, holds


def read_on(side, tensor):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        return tensor.clone()


def test_without_record_stream_the_stand_in_finds_a_race(probe):
    tensor, other = filled(MIB, 1), filled(MIB, 2)
    copy = read_on(torch.cuda.Stream(), tensor)
    del tensor
    other.clone()
    torch.cuda.synchronize()
    assert probe.take_violations() != b""
    del copy


@pytest.mark.parametrize("private", [False, True])
def test_record_stream_keeps_a_block_and_makes_nothing_wait(probe, private):
    side, other, pool = torch.cuda.Stream(), filled(64 * MIB, 2), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool) if private else contextlib.nullcontext():
        tensor = filled(64 * MIB, 1)
        copy = read_on(side, tensor)
        tensor.record_stream(side)
        address, waits = tensor.data_ptr(), probe.waits()
        del tensor
        assert other.clone().data_ptr() != address
        assert probe.waits() == waits

        torch.cuda.synchronize()
        assert holds(copy, 1)
        reserved = torch.cuda.memory_reserved()
        both = [empty(64 * MIB), empty(64 * MIB)]
        assert torch.cuda.memory_reserved() == reserved
        del both


@pytest.mark.cucache_only
def test_a_pool_keeps_a_recorded_block_when_its_event_fails(probe):
    side, other, pool = torch.cuda.Stream(), filled(64 * MIB, 2), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = filled(64 * MIB, 1)
        copy = read_on(side, tensor)
        tensor.record_stream(side)
        address = tensor.data_ptr()
        probe.fail_next_event_record()
        del tensor
        assert other.clone().data_ptr() != address
    torch.cuda.synchronize()
    assert holds(copy, 1)


def test_a_stream_that_waits_before_the_free_needs_no_record_stream():
    main, first, second = (
        torch.cuda.current_stream(),
        *(torch.cuda.Stream() for _ in "12"),
    )
    ones, twos = filled(64 * MIB, 1), filled(64 * MIB, 2)
    tensor = read_on(first, ones)
    first.synchronize()
    copy = tensor.clone()
    first.wait_stream(main)
    del tensor
    with torch.cuda.stream(second):
        assert holds(twos.clone(), 2)
    assert holds(copy, 1)


def test_a_tensor_is_freed_while_another_device_is_current():
    there = filled(MIB, 1).to("cuda:1")
    with torch.cuda.device(1):
        side, written = torch.cuda.Stream(), there.clone()
    del written
    with torch.cuda.stream(side):
        copy = empty(MIB, "cuda:1").copy_(torch.full((MIB,), 2, dtype=torch.uint8))
        assert holds(copy, 2)


def test_a_tensor_may_outlive_its_external_stream():
    source = filled(MIB, 1)
    with external_stream() as stream, torch.cuda.stream(stream):
        tensor = source.clone()
    del tensor
    assert holds(source.clone(), 1)
    torch.cuda.synchronize()
    del source
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_an_external_streams_owner_may_capture_it():
    source = filled(MIB, 1)
    with external_stream() as stream, torch.cuda.stream(stream):
        source.clone()
        stream.synchronize()
        with capturing(stream.cuda_stream):
            copy = source.clone()
    assert copy.is_cuda


def test_an_external_stream_reuses_its_memory():
    with external_stream() as stream, torch.cuda.stream(stream):
        for _ in range(20):
            empty(GIB)
        assert torch.cuda.max_memory_reserved() < 2 * GIB
    assert empty(7 * GIB + 512 * MIB).is_cuda


@pytest.mark.cucache_only  # The stock allocator knows a stream by its handle alone.
def test_a_new_external_stream_may_have_an_old_ones_handle():
    source, handles = filled(MIB, 1), set()
    for _ in range(4):
        with external_stream() as stream, torch.cuda.stream(stream):
            handles.add(stream.cuda_stream)
            source.clone()
    assert len(handles) < 4


def test_an_external_reader_need_outlive_only_the_tensor():
    ones, twos, copy = filled(MIB, 1), filled(MIB, 2), empty(MIB)
    with external_stream() as owner:
        with external_stream() as reader:
            with torch.cuda.stream(owner):
                tensor = ones.clone()
            reader.wait_stream(owner)
            with torch.cuda.stream(reader):
                copy.copy_(tensor)
            tensor.record_stream(reader)
            del tensor
        with external_stream() as heir, torch.cuda.stream(owner):
            assert heir.cuda_stream == reader.cuda_stream
            later = [empty(MIB)]
            owner.synchronize()
            heir.synchronize()
            later += [twos.clone() for _ in range(40)]
            owner.synchronize()
    torch.cuda.synchronize()
    assert holds(copy, 1)


# The handle must be new to the allocator, so this has a process to itself.
FIRST_USED_BESIDE_A_CAPTURE = """
import cucache, ctypes, threading, torch

cucache.torch.install()
runtime, handle = ctypes.CDLL(None), ctypes.c_void_p()
source, made = torch.empty(1 << 20, dtype=torch.uint8, device="cuda"), []

def new_stream():
    runtime.cudaStreamCreateWithFlags(ctypes.byref(handle), 1)
    return torch.cuda.ExternalStream(handle.value)

def copy_on(stream):
    with torch.cuda.stream(stream):
        made.append(source.clone())

old = new_stream()
source.record_stream(old)
with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
    source.clone()
    thread = threading.Thread(target=copy_on, args=(old,))
    thread.start()
    thread.join()
made.clear()
source = source.clone()
runtime.cudaStreamDestroy(handle)
heir = new_stream()
assert heir.cuda_stream == old.cuda_stream
copy_on(heir)
probe = ctypes.CDLL("{probe}")
probe.take_violations.restype = ctypes.c_char_p
assert probe.take_violations() == b""
"""


@pytest.mark.once
def test_a_handle_first_used_beside_a_capture_may_be_reissued(python, probe):
    python(FIRST_USED_BESIDE_A_CAPTURE.format(probe=probe._name))


def test_threads_and_streams_at_random():
    source = filled(4 * MIB, 9)
    results = []

    def work(seed):
        chance = random.Random(seed)
        streams = [
            torch.cuda.default_stream(),
            torch.cuda.Stream(),
            torch.cuda.Stream(),
        ]
        live = []
        for _ in range(300):
            stream, side = chance.choice(streams), chance.choice(streams)
            with torch.cuda.stream(stream):
                tensor = source[: 1 << chance.randrange(6, 19)].clone()
                if chance.random() < 0.3:
                    read_on(side, tensor)
                    tensor.record_stream(side)
            live.append(tensor)
            if len(live) > 20:
                del live[chance.randrange(len(live))]
        torch.cuda.synchronize()
        results.append(all(holds(tensor, 9) for tensor in live))

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 3
    assert torch.cuda.memory_allocated() == 4 * MIB
