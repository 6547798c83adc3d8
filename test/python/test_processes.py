"""Tensors that cross between processes, and programs that `cucache run` starts."""

import multiprocessing
import subprocess
import sys

import cucache
import pytest
import torch
from tensors import MIB, filled, holds


@pytest.fixture
def mapped(request):
    return request.config.getoption("allocator") == "mapped"


def partner(connection, on_cucache):
    if on_cucache:
        cucache.torch.install()
    theirs = connection.recv()
    connection.send(holds(theirs, 1))
    theirs.copy_(filled(theirs.numel(), 2))
    torch.cuda.synchronize()
    del theirs
    mine = [filled(MIB, value) for value in (3, 4)]
    connection.send(mine[1])
    connection.recv()


def test_a_tensor_crosses_both_ways(request, mapped, monkeypatch):
    """Each allocator meets the other. Mapped memory cannot go, but a pool's can."""
    monkeypatch.setenv("CUCACHE_STANDIN_FREE_WAITS", "1")
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    stock = request.config.getoption("allocator") == "stock"
    child = context.Process(target=partner, args=(theirs, stock), daemon=True)
    child.start()
    theirs.close()

    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool) if mapped else torch.no_grad():
        neighbour, sent = filled(MIB, 9), filled(MIB, 1)
    ours.send(sent)
    assert ours.recv()
    received = ours.recv()
    assert holds(sent, 2) and holds(neighbour, 9) and holds(received, 4)

    del received, sent
    ours.send(None)
    child.join()
    assert child.exitcode == 0
    torch.cuda.ipc_collect()
    assert torch.cuda.memory_allocated() == MIB


@pytest.mark.only("mapped")
def test_mapped_memory_is_refused_where_that_is_seen():
    remedy = 'source="segments"'
    with pytest.raises(NotImplementedError, match=remedy):
        multiprocessing.Pipe()[0].send(filled(100, 1))
    queue = multiprocessing.get_context("spawn").Queue()
    queue.put({"batch": filled(100, 1)})
    with pytest.raises(AssertionError, match=remedy):
        queue.get(timeout=60)


UNEDITED = """
import ctypes, multiprocessing, torch

def check(in_worker):
    tensor = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
    assert torch.cuda.get_allocator_backend() == "cucache"
    import cucache
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        pooled = torch.empty(1 << 25, dtype=torch.uint8, device="cuda")
    assert cucache.stats().in_use_bytes == 1 << 20, "it is stacked under a cache"
    assert cucache.stats().limit == ((1 if in_worker else 2) << 30) - (1 << 25)

if __name__ == "__main__":
    import cucache, cupy
    assert isinstance(cupy.get_default_memory_pool(), cucache.cupy.MemoryPool)
    cucache.torch.install(limit="2GiB")  # A program may still choose.
    check(False)
    worker = multiprocessing.get_context("spawn").Process(target=check, args=(True,))
    worker.start(), worker.join()
    print("worker", worker.exitcode)
"""


@pytest.mark.once
def test_run_switches_an_unedited_program_and_its_workers(tmp_path):
    (tmp_path / "train.py").write_text(UNEDITED)
    run = [sys.executable, "-m", "cucache", "run", "--limit=1GiB", "--report=%p.json"]
    # torchrun's launcher only starts the script, as this does, but it also listens.
    launcher = (
        "import subprocess, sys, torch; subprocess.run([sys.executable, 'train.py'])"
    )
    done = subprocess.run(
        [*run, "--", sys.executable, "-c", launcher],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == "worker 0\n" and "warning" not in done.stderr, done.stderr
    assert len(list(tmp_path.glob("*.json"))) == 2  # The launcher has nothing to say.
