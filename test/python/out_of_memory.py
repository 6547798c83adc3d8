"""Programs that run out of memory in 1 GiB, and the verdict's advice on each.

    out_of_memory.py OUT.json PROGRAM...

It writes each one's verdict, and whether each line of advice made it complete.
Each run is a fork, so that PyTorch is imported only once.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import traceback

import torch
from cucache._library import PACKAGE


def tensor(mebibytes):
    return torch.empty(int(mebibytes * 2**20), dtype=torch.uint8, device="cuda")


def demand():
    return [tensor(300) for _ in range(4)]


def one_huge_request():
    tensor(1100)


def leak():
    kept = []
    for _ in range(100):
        tensor(96)
        kept.append(tensor(12))


def private_pools():
    graphs = [torch.cuda.CUDAGraph() for _ in range(3)]
    for graph in graphs:
        with torch.cuda.graph(graph):
            tensor(300)[:16].copy_(tensor(1)[:16])
    tensor(200)


def pinned_segment():
    tensor(800)
    kept = [(tensor(50), tensor(26)) for _ in range(10)]
    kept = [lasting for _, lasting in kept]
    tensor(400)


def small_blocks_pin():
    kept = [(tensor(8), tensor(8), tensor(4)) for _ in range(45)]
    kept = [lasting for *_, lasting in kept]
    tensor(500)


def side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor(700)
        kept = tensor(20)
    return kept, tensor(600)


def growing_cache():
    cache, outputs = tensor(100), []
    for size in range(120, 400, 20):
        cache = tensor(size)
        outputs.append(tensor(12))
    return cache


def random_sizes():
    sizes, live = random.Random(1), []
    for _ in range(400):
        size = 2 ** sizes.uniform(1, 8)
        while sum(each.numel() for each in live) / 2**20 + size > 750:
            live.pop(sizes.randrange(len(live)))
        live.append(tensor(size))


def capped():
    tensor(600)


def on_cucache():
    pinned_segment()


SETUPS = {
    capped: "torch.cuda.set_per_process_memory_fraction(0.5)",
    on_cucache: "import cucache; cucache.torch.install()",
}


def completes(program, line, snapshot=None):
    """Runs `program` after `line`, which is for Python or for the shell."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 3), f"{program.__name__} ended with {status}"
        return status == 0
    try:
        if line.startswith("export "):
            os.environ.update([line.removeprefix("export ").split("=")])
        else:
            exec(line)  # noqa: S102
        if snapshot:
            torch.cuda.memory._record_memory_history(stacks="python")
        program()
        os._exit(0)
    except torch.OutOfMemoryError:
        if snapshot:
            torch.cuda.memory._dump_snapshot(snapshot)
        os._exit(3)
    finally:
        traceback.print_exc()
        os._exit(1)


def judge(program):
    with tempfile.NamedTemporaryFile() as snapshot:
        failed = not completes(program, SETUPS.get(program, ""), snapshot.name)
        assert failed, f"{program.__name__} does not run out of memory"
        command = [PACKAGE / "bin/cucache", "replay", "--backend=sim", "--json"]
        done = subprocess.run([*command, snapshot.name], capture_output=True, check=True)
    verdict = json.loads(done.stdout)["verdict"]
    return verdict | {"cured": [completes(program, line) for line in verdict["advice"]]}


os.environ["CUCACHE_SIM_CAPACITY"] = "1GiB"
os.environ["CUCACHE_STANDIN_FREE_WAITS"] = "1"
os.environ["TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"] = "0"  # The stand-in has no such handles.
verdicts = {name: judge(globals()[name]) for name in sys.argv[2:]}
with open(sys.argv[1], "w") as output:
    json.dump(verdicts, output)
