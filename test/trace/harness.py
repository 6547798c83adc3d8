"""What the tests of verdicts and of the page share."""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import tempfile
import unittest
from pathlib import Path

MIB = 1 << 20
GIB = 1 << 30


class CommandCase(unittest.TestCase):
    """Runs cucache on the simulator, in a folder of its own."""

    command: str

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.env = {k: v for k, v in os.environ.items() if "CUCACHE_" not in k}
        self.env["CUCACHE_BACKEND"] = "sim"

    def write(self, name, data):
        (self.folder / name).write_bytes(data)
        return self.folder / name

    def execute(self, *words, status=0, **more):
        result = subprocess.run(
            [*map(str, words)],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            encoding="utf-8",
            check=False,
            **more,
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return result

    def cucache(self, *args, **more):
        return self.execute(self.command, *args, **more)

    def replay(self, *args, **more):
        return json.loads(self.cucache("replay", *args, "--json", **more).stdout)


class Snapshot:
    """Writes a snapshot in which each block begins a segment of its own."""

    def __init__(self):
        self.segments = []
        self.events = []
        self.address = 1 << 40
        self.time_us = 1_700_000_000_000_000

    def log(self, action, segment, size, frames=()):
        self.events.append(
            {"action": action, "addr": segment["address"], "size": size}
            | {"device": segment["device"], "pool_id": segment["segment_pool_id"]}
            | {"frames": list(frames), "time_us": self.time_us}
        )

    @staticmethod
    def frames(places):
        """From "FILE:LINE", innermost first."""
        pairs = [place.split(":") for place in places]
        return [{"filename": file, "line": int(line), "name": "f"} for file, line in pairs]

    def alloc(self, size, *places, spare=0, pool=(0, 0), device=0):
        frames = self.frames(places)
        block = {"size": size, "state": "active_allocated", "frames": frames}
        segment = {"device": device, "address": self.address, "total_size": size + spare}
        segment |= {"segment_pool_id": pool, "blocks": [block], "frames": frames}
        self.address += size + spare  # As on a GPU, segments may touch.
        self.segments.append(segment)
        self.log("segment_alloc", segment, size + spare, frames)
        self.log("alloc", segment, size, frames)
        return segment

    def free(self, segment):
        (block,) = segment["blocks"]
        block["state"] = "inactive"
        self.log("free_requested", segment, block["size"])
        self.log("free_completed", segment, block["size"])

    def release(self, segment):
        self.segments.remove(segment)
        self.log("segment_free", segment, segment["total_size"])

    def fail(self, size, device_free, *places):
        self.events.append(
            {"action": "oom", "size": size, "device": 0, "device_free": device_free}
            | {"frames": self.frames(places)}
        )

    def data(self):
        histories = [[one for one in self.events if one["device"] == n] for n in range(2)]
        return {"segments": self.segments, "device_traces": histories}


class OutOfMemory(Exception):
    pass


class Torch:
    """Writes snapshots as PyTorch does, from a best-fit allocator over segments."""

    def __init__(self, capacity):
        self.capacity = capacity
        self.segments = {}  # Sizes, by address.
        self.blocks = {}  # Sizes and frames, by address.
        self.events = []
        self.next_address = 0x7F00_0000_0000

    def log(self, action, address, size, **more):
        event = {"action": action, "addr": address, "size": size, "stream": 0}
        self.events.append(event | more)

    def inside(self, start):
        end = start + self.segments[start]
        return sorted(at for at in self.blocks if start <= at < end)

    def holes(self):
        for start, size in self.segments.items():
            at = start
            for block in self.inside(start):
                yield block - at, at
                at = block + self.blocks[block][0]
            yield start + size - at, at

    def grow(self, size, frames):
        size = 20 * MIB if size < 10 * MIB else -(-size // (2 * MIB)) * 2 * MIB
        if sum(self.segments.values()) + size > self.capacity:
            for start in [at for at in self.segments if not self.inside(at)]:
                self.log("segment_free", start, self.segments.pop(start))
        free = self.capacity - sum(self.segments.values())
        if size > free:
            oom = {"action": "oom", "size": size, "device_free": free}
            self.events.append(oom | {"stream": 0, "frames": frames})
            raise OutOfMemory
        self.next_address += 1 << 36
        self.segments[self.next_address] = size
        self.log("segment_alloc", self.next_address, size)
        return self.next_address

    def alloc(self, size, caller):
        """Every tensor is made on one line, so only whole stacks tell them apart."""
        frames = [
            {"filename": "??", "line": 0, "name": "torch::unwind::unwind()"},
            {"filename": "??", "line": 0, "name": "at::detail::empty_cuda(long)"},
            {"filename": "/v/site-packages/torch/nn.py", "line": 5, "name": "linear"},
            {"filename": "/src/util.py", "line": 7, "name": "tensor"},
            {"filename": "/src/train.py", "line": len(caller), "name": caller},
            {"filename": "/src/train.py", "line": 99, "name": "<module>"},
        ]
        holes = [hole for hole in self.holes() if hole[0] >= size]
        address = min(holes)[1] if holes else self.grow(size, frames)
        self.blocks[address] = (size, frames)
        self.log("alloc", address, size, frames=frames)
        return address

    def free(self, address):
        size, _ = self.blocks.pop(address)
        self.log("free_requested", address, size)
        self.log("free_completed", address, size)

    def snapshot(self, latest=0):
        """`latest` keeps only that many events, as PyTorch's ring does."""

        def block(at):
            size, frames = self.blocks[at]
            sizes = {"size": size, "requested_size": size}
            return {"address": at, "state": "active_allocated", "frames": frames} | sizes

        segments = [
            {"device": 0, "address": start, "total_size": size, "stream": 0}
            | {"blocks": [block(at) for at in self.inside(start)]}
            for start, size in self.segments.items()
        ]
        return pickle.dumps(
            {"segments": segments, "device_traces": [self.events[-latest:]]}
        )


def planted(fault, capacity=1024 * MIB):
    """Asks for too much (`demand`), or else leaks from a function of that name."""
    torch = Torch(capacity)

    def step(size):
        blocks = [torch.alloc(size, "forward") for _ in range(4)]
        for block in reversed(blocks):
            torch.free(block)

    try:
        for _ in range(4):
            torch.alloc(32 * MIB, "load_weights")
        for _ in range(3):
            step(24 * MIB)
        if fault == "demand":
            step(256 * MIB)
        else:
            for _ in range(70):
                step(24 * MIB)
                torch.alloc(12 * MIB, fault)
    except OutOfMemory:
        pass
    return torch
