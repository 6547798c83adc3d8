"""PyTorch's real NCCL backend, over a mock of NCCL, on either allocator."""

import subprocess
from pathlib import Path

import pytest

GROUP = """
import ctypes, os, torch, torch.distributed as dist
from tensors import MIB, empty

def registered():
    words = (ctypes.c_size_t * 128).in_dll(ctypes.CDLL(None), "mock_nccl_buffers")
    return {pair for pair in zip(words[::2], words[1::2]) if pair[0]}

def segments(*pool):
    return {(s["address"], s["total_size"]) for s in torch.cuda.memory_snapshot(*pool)}

def expected():
    # As with expandable segments, PyTorch leaves mapped memory unregistered.
    return segments(pool.id) if os.environ["ALLOCATOR"] == "mapped" else segments()

earlier, pool = empty(30 * MIB), torch.cuda.MemPool()
device = torch.device("cuda:0")
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=device)
dist.all_reduce(empty(1024))
backend = dist.group.WORLD._get_backend(device)

with torch.cuda.use_mem_pool(pool):
    pooled = [empty(32 * MIB)]
backend.register_mem_pool(pool)
with torch.cuda.use_mem_pool(pool):
    pooled.append(empty(64 * MIB))
later = empty(512 * MIB)
assert registered() == expected() >= {(t.data_ptr(), t.numel()) for t in pooled}

del later
torch.cuda.empty_cache()
assert registered() == expected() and all(size < 512 * MIB for _, size in registered())
dist.destroy_process_group()
assert not registered()
"""

LATE = """
import cucache, torch, torch.distributed as dist

dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
try:
    cucache.torch.install()
except cucache.Error as error:
    print(error)
print("on", torch.cuda.get_allocator_backend())
dist.destroy_process_group()
"""


@pytest.fixture
def mock(tmp_path):
    library, source = tmp_path / "mock-nccl.so", Path(__file__).with_name("mock_nccl.c")
    subprocess.run(["cc", source, "-shared", "-fPIC", "-o", library], check=True)
    return library


def test_a_group_registers_exactly_the_segments(python_on_allocator, mock):
    python_on_allocator(
        GROUP, preload=mock, TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK="1"
    )


@pytest.mark.once
def test_install_follows_a_group_unless_that_registers_segments(python, mock):
    assert "on cucache" in python(LATE, preload=mock)
    output = python(LATE, preload=mock, TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK="1")
    assert "before init_process_group" in output
    assert "on native" in output
