"""The memory of a real training loop, beside the stock allocator's."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

TRAIN = Path(__file__).parents[2] / "bench/torch/train.py"


@pytest.mark.once
def test_training_reserves_no_more_than_3_percent_over_stock():
    names = ["pytorch", "cucache", "cucache-mapped"]
    command = [
        sys.executable,
        TRAIN,
        "--untimed",
        "--json",
        "--steps=20",
        "--allocators",
    ]
    stock, segments, mapped = json.loads(
        subprocess.check_output(command + names)
    ).values()
    assert stock["requested"] == segments["requested"] == mapped["requested"]
    assert segments["reserved"] <= 1.03 * stock["reserved"]
    assert mapped["reserved"] <= 1.06 * mapped["allocated"]
