"""A caching allocator for CUDA, for PyTorch and CuPy.

import cucache
cucache.torch.install()  # or cucache.cupy.install()
"""

from . import cupy, torch
from ._library import Error, OutOfMemoryError
from ._page import Page, page
from ._usage import Stats, report, stats, tag, trim

__all__ = [
    "Error",
    "OutOfMemoryError",
    "Page",
    "Stats",
    "cupy",
    "page",
    "report",
    "stats",
    "tag",
    "torch",
    "trim",
]
