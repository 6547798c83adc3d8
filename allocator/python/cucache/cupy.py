"""cucache as CuPy's allocator."""

import ctypes
import os
import weakref
from typing import Any

from . import _library, _usage
from ._build import CUDA_MAJOR
from ._library import Error, Option, OutOfMemoryError, bridge, check, size

__all__ = ["MemoryPool", "install"]

_ALIGNMENT = 512  # That of CuPy's own pool.
_LEGACY_STREAM = 1
_PER_THREAD_STREAM = 2  # To cucache, whichever default stream the thread uses.


def _null_stream() -> int:
    """The handle for what CuPy means by stream 0."""
    per_thread = os.environ.get("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "0")
    return _LEGACY_STREAM if per_thread in ("", "0") else _PER_THREAD_STREAM


def _free(address: int, handle: int | None, _stream: object) -> None:
    check(bridge().cucachePythonFree(ctypes.c_void_p(address), ctypes.c_void_p(handle)))


class _Block:
    """Frees its memory when the last array that uses it has gone."""

    def __init__(self, address: int, stream: object, handle: int | None) -> None:
        # The finalizer keeps the stream alive for the free. An attribute would not,
        # if the two were garbage in one cycle.
        weakref.finalize(self, _free, address, handle, stream).atexit = False


class MemoryPool:
    """The calls of `cupy.cuda.MemoryPool`, on the current device.

    The figures are the whole process's, so they include PyTorch's tensors if
    cucache serves those too.
    """

    def malloc(self, nbytes: int) -> Any:
        import cupy

        device = cupy.cuda.runtime.getDevice()
        stream = cupy.cuda.get_current_stream()
        handle = stream.ptr or _null_stream()
        block = ctypes.c_void_p()
        outcome = bridge().cucachePythonAllocate(
            size(-(-nbytes // _ALIGNMENT) * _ALIGNMENT, "the size"),
            ctypes.c_size_t(_ALIGNMENT),
            ctypes.c_int(device),
            ctypes.c_void_p(handle),
            ctypes.byref(block),
        )
        try:
            check(outcome)
        except OutOfMemoryError as error:
            now = _usage.stats(device)
            exhausted = cupy.cuda.memory.OutOfMemoryError
            raise exhausted(nbytes, now.held_bytes, now.limit) from error

        # Its owner may destroy an external stream at any time. Without a handle
        # the free waits for the device instead.
        foreign = isinstance(stream, cupy.cuda.ExternalStream) and stream.ptr != 0
        address = block.value or 0
        owner = _Block(address, stream, None if foreign else handle)
        memory = cupy.cuda.UnownedMemory(address, nbytes, owner, device)
        return cupy.cuda.MemoryPointer(memory, 0)

    def used_bytes(self) -> int:
        return _usage.stats().in_use_bytes

    def total_bytes(self) -> int:
        return _usage.stats().held_bytes

    def free_bytes(self) -> int:
        now = _usage.stats()
        return now.held_bytes - now.in_use_bytes

    def free_all_blocks(self, stream: object = None) -> None:
        """Gives back the unused memory of every stream, not only that of `stream`."""
        _usage.trim()

    def get_limit(self) -> int:
        return _usage.stats().limit

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        """Caps the bytes held, by size or as a share of the device. 0 is no cap."""
        import cupy

        if size is not None and fraction is not None:
            raise ValueError("give a size or a fraction, not both")
        if fraction is not None:
            if not 0 <= fraction <= 1:
                raise ValueError(f"the fraction must be from 0 to 1, not {fraction}")
            size = int(fraction * cupy.cuda.runtime.memGetInfo()[1])
        limit = _library.size(size or 0, "size")
        check(bridge().cucachePythonSetLimit(limit, ctypes.c_int(-1)))


def install(**options: Option) -> MemoryPool:
    """Makes cucache CuPy's allocator, and returns what stands for its pool.

    The options are cucache's own, such as `source="mapped"` or `limit="50%"`.
    Arrays that already exist stay in CuPy's pool.
    """
    try:
        import cupy
    except ModuleNotFoundError as error:
        if error.name != "cupy":
            raise
        raise Error(
            f"CuPy is not installed. Run: pip install cupy-cuda{CUDA_MAJOR}x"
        ) from None

    _library.configure(options)
    pool = MemoryPool()
    cupy.cuda.set_allocator(pool.malloc)
    return pool
