#!/usr/bin/env python3
"""Trains a transformer, or decodes with it, on each allocator in turn.

    tools/on-standin python bench/torch/train.py

It needs PyTorch and the cucache package, and also runs on a GPU as it is.
"""

import argparse
import ctypes
import importlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import cucache
from cucache._compile import torch_flags

# Each one's environment. cucache is installed wherever it has a source.
ALLOCATORS = {
    "pytorch": {},
    "pytorch-expandable": {
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
        "TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC": "0",  # Sharing would need NVML.
    },
    "cucache": {"CUCACHE_SOURCE": "segments"},
    "cucache-mapped": {"CUCACHE_SOURCE": "mapped"},
}
WORKLOADS = ["varying", "fixed", "sharded", "decoding"]  # Functions of workloads.py.


def run(
    arguments: argparse.Namespace, stopwatch: ctypes.CDLL | None
) -> list[tuple[int, int]]:
    """Returns each step's nanoseconds in the allocator, and its calls."""
    workload = getattr(importlib.import_module("workloads"), arguments.workload)
    laps = []
    for _ in itertools.islice(workload(arguments.seed), arguments.steps):
        if stopwatch:
            laps.append(
                (
                    stopwatch.stopwatch_take_nanoseconds(),
                    stopwatch.stopwatch_take_calls(),
                )
            )
    return laps


def measure(arguments: argparse.Namespace) -> dict[str, float]:
    import torch

    if "CUCACHE_SOURCE" in os.environ:
        cucache.torch.install()
    stopwatch = ctypes.CDLL(arguments.stopwatch) if arguments.stopwatch else None
    if stopwatch:
        stopwatch.stopwatch_take_nanoseconds.restype = ctypes.c_int64
        stopwatch.stopwatch_start()
    laps = run(arguments, stopwatch)
    figures = {}
    if stopwatch:
        stopwatch.stopwatch_stop()
        figures["mean_ns"] = sum(ns for ns, _ in laps) / sum(n for _, n in laps)
        figures["median_ns"] = statistics.median(ns / n for ns, n in laps)
    stats = torch.cuda.memory_stats()
    return figures | {
        "requested": stats["requested_bytes.all.peak"],
        "allocated": stats["allocated_bytes.all.peak"],
        "reserved": stats["reserved_bytes.all.peak"],
    }


def race(arguments: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    command = [sys.executable, __file__, "--one", f"--workload={arguments.workload}"]
    command += [f"--steps={arguments.steps}", f"--seed={arguments.seed}"]
    if not arguments.untimed:
        source, library = (
            Path(__file__).with_name("stopwatch.cc"),
            scratch / "stopwatch.so",
        )
        build = ["c++", str(source), *torch_flags(), "-ltorch_cuda", "-o", str(library)]
        subprocess.run(build, check=True)
        command.append(f"--stopwatch={library}")
    common = {
        name: value
        for name, value in os.environ.items()
        if name != "CUCACHE_SOURCE" and not name.endswith("_ALLOC_CONF")
    }
    common["CUCACHE_STANDIN_TIMING"] = "1"
    return {
        name: json.loads(
            subprocess.check_output(command, env=common | ALLOCATORS[name])
        )
        for name in arguments.allocators
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Compares allocators in a training loop."
    )
    parser.add_argument(
        "--allocators", nargs="+", choices=ALLOCATORS, default=ALLOCATORS
    )
    parser.add_argument("--workload", choices=WORKLOADS, default=WORKLOADS[0])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the batches' shapes")
    parser.add_argument("--untimed", action="store_true", help="measure only memory")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--one", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--stopwatch", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    if arguments.one:
        print(json.dumps(measure(arguments)))
        return

    with tempfile.TemporaryDirectory() as scratch:
        results = race(arguments, Path(scratch))
    if arguments.json:
        print(json.dumps(results))
        return
    print(
        f"{'':20}{'reserved MiB':>14}{'/ allocated':>13}{'mean ns':>10}{'median ns':>11}"
    )
    for name, row in results.items():
        line = f"{name:20}{row['reserved'] / 2**20:14.0f}"
        line += f"{row['reserved'] / row['allocated']:13.3f}"
        if not arguments.untimed:
            line += f"{row['mean_ns']:10.0f}{row['median_ns']:11.0f}"
        print(line)


if __name__ == "__main__":
    main()
