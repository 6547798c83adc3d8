#!/usr/bin/env python3
"""Runs one workload on a framework's own allocator and on cucache.

Usage: frameworks.py torch|cupy|distributed

Each allocator gets a process of its own, and must reach the same answer.
`distributed` is PyTorch with a one-rank NCCL group and a shared tensor. The exit
status is 77 if the framework cannot be used here. tools/gpu-check runs this, and
sets SIMULATED for a rehearsal, in which kernels compute nothing.
"""

import contextlib
import dataclasses
import importlib.util
import json
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SIMULATED = bool(os.environ.get("SIMULATED"))
SKIP = 77
# The first is the one that the others are compared with.
ALLOCATORS = {
    # Expandable segments call NVML, for which there is no stand-in.
    "torch": ["stock", "segments", "mapped"] + ([] if SIMULATED else ["expandable"]),
    "cupy": ["stock", "segments", "mapped"],
    "distributed": ["stock", "segments", "mapped"],
}
SOURCES = {"segments", "mapped"}  # cucache's.
# A step's sizes vary, as they do with real batches. A pass takes each in turn.
LENGTHS = [16, 48, 32] if SIMULATED else [128, 384, 208, 512, 96, 320, 448, 176]
WARM_PASSES = 1 if SIMULATED else 5


@dataclasses.dataclass
class Result:
    first_step_ms: float  # The mean of the first pass.
    step_ms: float  # The mean of the quickest later one.
    peak_held_bytes: int
    answer: float


def skip(reason: str) -> None:
    print(reason)
    sys.exit(SKIP)


def time_passes(step: Callable[[int], None], wait: Callable[[], None]) -> list[float]:
    """Milliseconds for a step of each pass."""
    times = []
    for _ in range(1 + WARM_PASSES):
        start = time.perf_counter()
        for length in LENGTHS:
            step(length)
        wait()
        times.append((time.perf_counter() - start) * 1000 / len(LENGTHS))
    return times


def torch_on(allocator: str) -> Any:
    if allocator == "expandable":
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    torch: Any = importlib.import_module("torch")
    cucache: Any = importlib.import_module("cucache")
    major = importlib.import_module("cucache._build").CUDA_MAJOR
    if not (torch.version.cuda or "").startswith(f"{major}."):
        skip(f"PyTorch {torch.__version__} is not for CUDA {major}")
    if allocator in SOURCES:
        cucache.torch.install(source=allocator)
    return torch


def train_in_torch(allocator: str) -> Result:
    """A transformer's training steps, with inputs made on a second stream."""
    torch = torch_on(allocator)
    torch.manual_seed(0)
    width, layers, batch = (64, 1, 2) if SIMULATED else (768, 6, 8)
    layer = torch.nn.TransformerEncoderLayer(
        width, width // 64, 4 * width, dropout=0.0, batch_first=True
    )
    model = torch.nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
    model.cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    total_loss = torch.zeros((), device="cuda")
    main, loader = torch.cuda.current_stream(), torch.cuda.Stream()

    def step(length: int) -> None:
        with torch.cuda.stream(loader):
            inputs = torch.randn(batch, length, width, device="cuda")
        main.wait_stream(loader)
        inputs.record_stream(main)
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.roll(1, 2))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total_loss.add_(loss.detach())

    first, *warm = time_passes(step, torch.cuda.synchronize)
    return Result(first, min(warm), torch.cuda.max_memory_reserved(), total_loss.item())


def double_in_place(connection: Any, allocator: str) -> None:
    torch = torch_on(allocator)
    while (tensor := connection.recv()) is not None:
        tensor.copy_(tensor.cpu() * 2)
        torch.cuda.synchronize()
        del tensor
        connection.send(None)


def distribute_in_torch(allocator: str) -> Result:
    """Each tensor goes through NCCL, and then to another process that doubles it."""
    os.environ["TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"] = "1"
    torch = torch_on(allocator)
    dist, device = torch.distributed, torch.device("cuda:0")
    if not SIMULATED:  # NCCL does not run over the stand-in.
        dist.init_process_group(
            "nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=device
        )
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    partner = context.Process(
        target=double_in_place, args=(theirs, allocator), daemon=True
    )
    partner.start()
    theirs.close()
    pool, sums = torch.cuda.MemPool(), []

    def step(length: int) -> None:
        # Mapped memory cannot be sent, but a pool's can.
        private = allocator == "mapped"
        with torch.cuda.use_mem_pool(pool) if private else contextlib.nullcontext():
            before, sent = (torch.full((length << 10,), n).cuda() for n in (1, 3))
        if not SIMULATED:
            dist.all_reduce(sent)
        ours.send(sent)
        ours.recv()
        sums.append(int(before.cpu().sum() + sent.cpu().sum()))
        if sums[-1] != 7 * (length << 10):
            raise RuntimeError("the other process did not double exactly what was sent")
        torch.cuda.empty_cache()

    first, *warm = time_passes(step, torch.cuda.synchronize)
    ours.send(None)
    partner.join()
    if not SIMULATED:
        dist.destroy_process_group()
    return Result(first, min(warm), torch.cuda.max_memory_reserved(), sum(sums))


def compute_in_cupy(allocator: str) -> Result:
    """Array expressions, whose temporaries are many, on two streams."""
    cupy: Any = importlib.import_module("cupy")
    if allocator in SOURCES:
        cucache: Any = importlib.import_module("cucache")
        pool = cucache.cupy.install(source=allocator)
    else:
        pool = cupy.get_default_memory_pool()
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    sums, held = [], []

    def step(length: int) -> None:
        for stream in streams:
            with stream:
                x = cupy.arange(length << 14, dtype=cupy.int64)
                for _ in range(8):
                    x = (x * 31 + x[::-1]) % 1009
                sums.append(x.sum())
                held.append(pool.total_bytes())

    first, *warm = time_passes(step, cupy.cuda.runtime.deviceSynchronize)
    return Result(first, min(warm), max(held), sum(map(int, sums)))


def measure(framework: str, allocator: str) -> Result | None:
    """Runs the workload in a child. None if that fails."""
    # A toolkit's libraries must not take the place of the framework's own.
    environment = dict(os.environ)
    if libraries := environment.get("FRAMEWORK_LIBRARIES"):
        environment["LD_LIBRARY_PATH"] = libraries
    if SIMULATED:
        # A wheel's RPATH comes before LD_LIBRARY_PATH, so the stand-ins are preloaded.
        # They go by name, as LD_PRELOAD cannot hold a path with a space.
        folder = Path(environment["PACK"], "standin")
        standins = [*folder.glob("libcudart.*"), *folder.glob("frameworks/*")]
        environment["LD_LIBRARY_PATH"] = f"{folder}:{folder}/frameworks:{libraries}"
        environment["LD_PRELOAD"] = " ".join(file.name for file in standins)
        environment["CUCACHE_STANDIN_FREE_WAITS"] = "1"  # The stock allocator needs it.
    command = [sys.executable, __file__, framework, allocator]
    done = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode == SKIP:
        skip(done.stdout.strip())
    if done.returncode != 0:
        print(f"result: {framework}, {allocator}: exit status {done.returncode}")
        return None
    return Result(**json.loads(done.stdout.splitlines()[-1]))


def compare(framework: str) -> None:
    for module in ("cupy" if framework == "cupy" else "torch", "cucache"):
        if importlib.util.find_spec(module) is None:
            skip(f"{module} is not installed for {sys.executable}")
    if framework == "cupy" and SIMULATED:
        skip("CuPy has its own CUDA runtime, and cannot reach the stand-in")
    if framework != "cupy" and shutil.which("c++") is None and "CXX" not in os.environ:
        skip("cucache needs a C++ compiler for PyTorch")

    # A GPU adds floating-point numbers in no fixed order. The others' are integers.
    tolerance = 1e-3 if framework == "torch" else 0
    stock = None
    failed = False
    for allocator in ALLOCATORS[framework]:
        result = measure(framework, allocator)
        if result is None:
            if stock is None:
                sys.exit(1)
            failed |= allocator in SOURCES
            continue
        stock = stock or result
        name = f"cucache {allocator}" if allocator in SOURCES else allocator
        print(
            f"result: {'simulated ' if SIMULATED else ''}{framework}, {name}: "
            f"{result.step_ms:.2f} ms a step ({result.step_ms / stock.step_ms:.3f} of "
            f"stock; {result.first_step_ms:.2f} in the first pass), "
            f"{result.peak_held_bytes / 2**20:.0f} MiB held at the peak "
            f"({result.peak_held_bytes / stock.peak_held_bytes:.3f} of stock)",
            flush=True,
        )
        same = math.isclose(result.answer, stock.answer, rel_tol=tolerance)
        if not SIMULATED and not same:
            print(f"result: {name} gave {result.answer}, but stock gave {stock.answer}")
            failed = True
    sys.exit(1 if failed else 0)


def main(arguments: list[str]) -> None:
    match arguments:
        case [framework] if framework in ALLOCATORS:
            compare(framework)
        case [framework, allocator] if allocator in ALLOCATORS.get(framework, []):
            workload = {
                "torch": train_in_torch,
                "cupy": compute_in_cupy,
                "distributed": distribute_in_torch,
            }[framework]
            print(json.dumps(dataclasses.asdict(workload(allocator))))
        case _:
            print(__doc__, file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main(sys.argv[1:])
