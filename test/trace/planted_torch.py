"""Makes planted-FAULT.pickle.gz: PyTorch itself runs out of memory in 1 GiB.

CUCACHE_SIM_CAPACITY=1GiB tools/on-standin python planted_torch.py FAULT
"""

import gzip
import os
import pickle
import sys

import torch


def tensor(mebibytes):
    return torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")


def forward(size):
    return len([tensor(size) for _ in range(4)])


def keep_summary():
    return tensor(26)


def leak():
    return tensor(12)


def run(fault, kept):
    kept += [tensor(32) for _ in range(4)]
    for _ in range(3):
        forward(24)
    if fault == "demand":
        forward(256)
    elif fault == "fragmentation":
        tensor(768)
        scratch = []
        for _ in range(10):
            scratch.append(tensor(50))
            kept.append(keep_summary())
        scratch.clear()
        tensor(400)
    else:
        for _ in range(70):
            forward(24)
            kept.append(leak())


torch.cuda.memory._record_memory_history(stacks="python")
try:
    run(sys.argv[1], [])
except torch.OutOfMemoryError:
    snapshot = torch.cuda.memory._snapshot()
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    for item in snapshot["segments"] + blocks + snapshot["device_traces"][0]:
        for frame in item.get("frames", []):
            frame["filename"] = os.path.basename(frame["filename"])
    with open(f"planted-{sys.argv[1]}.pickle.gz", "wb") as file:
        file.write(gzip.compress(pickle.dumps(snapshot), mtime=0))
