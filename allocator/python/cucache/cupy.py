"""cucache as CuPy's allocator."""

import collections
import contextlib
import ctypes
import gc
import os
import threading
import weakref
from typing import Any, NamedTuple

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


def _current_device() -> int:
    import cupy

    return int(cupy.cuda.runtime.getDevice())


def _limit_from_environment() -> tuple[int | None, float | None]:
    """CuPy's own variable, as the size and the fraction of `set_limit`."""
    text = os.environ.get("CUPY_GPU_MEMORY_LIMIT")
    if not text:
        return None, None
    try:
        if text.endswith("%") and 0 <= float(text[:-1]) <= 100:
            return None, float(text[:-1]) / 100
        return size(int(text), "it").value, None
    except ValueError:
        raise ValueError(
            f"CUPY_GPU_MEMORY_LIMIT must be bytes or a percentage, not {text!r}"
        ) from None


class _Block:
    """Its memory is freed when the last array that uses it has gone."""


def _give_back(address: int, handle: int | None) -> None:
    """Without a handle, the block is held back until the device has been waited for."""
    check(bridge().cucachePythonFree(ctypes.c_void_p(address), ctypes.c_void_p(handle)))


class _Unreturned(NamedTuple):
    address: int
    nbytes: int
    device: int
    stream_id: int


class _ExternalStreams:
    """An owner may destroy such a stream at any time, so its handle is used only while
    CuPy is allocating on it. Freed blocks are kept until then, as a free without a
    stream may wait for the device, and so ruin a capture."""

    def __init__(self) -> None:
        self._blocks: dict[int, list[_Unreturned]] = {}  # By handle.

    def keep(self, handle: int, block: _Unreturned) -> None:
        self._blocks.setdefault(handle, []).append(block)

    def catch_up(self, handle: int) -> int:
        """Returns the stream's id, or 0 while it is capturing."""
        found = ctypes.c_uint64()
        stream = ctypes.c_void_p(handle)
        check(bridge().cucachePythonStreamId(stream, ctypes.byref(found)))
        if found.value != 0:
            self._drain(handle, found.value)
        return found.value

    def give_back_all(self) -> None:
        for handle in self._blocks.copy():
            self._drain(handle, None)

    def kept_bytes(self, device: int) -> int:
        kept = [block for each in self._blocks.copy().values() for block in each.copy()]
        return sum(block.nbytes for block in kept if block.device == device)

    def _drain(self, handle: int, stream_id: int | None) -> None:
        blocks = self._blocks.get(handle, [])
        with contextlib.suppress(IndexError):  # Another thread may take the last.
            while blocks:
                block = blocks.pop()
                # A destroyed stream may have had the same handle.
                same = block.stream_id == stream_id
                _give_back(block.address, handle if same else None)


class MemoryPool:
    """The calls of `cupy.cuda.MemoryPool`, on the current device.

    The figures are the whole process's, so they include PyTorch's tensors if
    cucache serves those too. A limit then counts only CuPy's arrays.
    """

    def __init__(self) -> None:
        self._first_limit = _limit_from_environment()
        self._limits: dict[int, int] = {}  # By device, as is the next.
        self._live: dict[int, int] = collections.defaultdict(int)
        self._lock = threading.RLock()  # The collector may free in mid-count.
        self._external = _ExternalStreams()

    def malloc(self, nbytes: int) -> Any:
        import cupy

        device = _current_device()
        stream = cupy.cuda.get_current_stream()
        handle = stream.ptr or _null_stream()
        rounded = -(-nbytes // _ALIGNMENT) * _ALIGNMENT
        external_id = None
        if isinstance(stream, cupy.cuda.ExternalStream) and handle > _PER_THREAD_STREAM:
            external_id = self._external.catch_up(handle)
        try:
            try:
                address = self._take(rounded, device, handle)
            except OutOfMemoryError:
                gc.collect()  # Arrays in cycles may be holding the memory.
                self._external.give_back_all()
                address = self._take(rounded, device, handle)
        except OutOfMemoryError as error:
            exhausted = cupy.cuda.memory.OutOfMemoryError
            raise exhausted(nbytes, self.total_bytes(), self.get_limit()) from error

        owner = _Block()
        # The finalizer keeps the stream alive for the free. An attribute would not,
        # if the two were garbage in one cycle.
        free = (address, rounded, device, handle, external_id, stream)
        weakref.finalize(owner, self._free, *free).atexit = False
        memory = cupy.cuda.UnownedMemory(address, nbytes, owner, device)
        return cupy.cuda.MemoryPointer(memory, 0)

    def _take(self, nbytes: int, device: int, handle: int) -> int:
        limit = self._limit(device)
        if limit and self._live[device] + nbytes > limit:
            raise OutOfMemoryError("CuPy's arrays would pass their limit")
        block = ctypes.c_void_p()
        outcome = bridge().cucachePythonAllocate(
            size(nbytes, "the size"),
            ctypes.c_size_t(_ALIGNMENT),
            ctypes.c_int(device),
            ctypes.c_void_p(handle),
            ctypes.byref(block),
        )
        check(outcome)
        with self._lock:
            self._live[device] += nbytes
        return block.value or 0

    def _free(
        self,
        address: int,
        nbytes: int,
        device: int,
        handle: int,
        external_id: int | None,
        _: object,
    ) -> None:
        with self._lock:
            self._live[device] -= nbytes
        if external_id is None:
            _give_back(address, handle)
        elif address != 0:
            block = _Unreturned(address, nbytes, device, external_id)
            self._external.keep(handle, block)

    def _limit(self, device: int) -> int:
        if device not in self._limits and any(self._first_limit):
            self.set_limit(*self._first_limit)
        return self._limits.get(device, 0)

    def used_bytes(self) -> int:
        kept = self._external.kept_bytes(_current_device())
        return _usage.stats().in_use_bytes - kept

    def total_bytes(self) -> int:
        return _usage.stats().held_bytes

    def free_bytes(self) -> int:
        return self.total_bytes() - self.used_bytes()

    def free_all_blocks(self, stream: object = None) -> None:
        """Gives back the unused memory of every stream, not only that of `stream`."""
        self._external.give_back_all()
        _usage.trim()

    def get_limit(self) -> int:
        return self._limit(_current_device()) or _usage.stats().limit

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        """Caps the bytes held, by size or as a share of the device. 0 is no cap."""
        device = ctypes.c_int(_current_device())
        if size is not None and fraction is not None:
            raise ValueError("give a size or a fraction, not both")
        if fraction is not None:
            if not 0 <= fraction <= 1:
                raise ValueError(f"the fraction must be from 0 to 1, not {fraction}")
            capacity = ctypes.c_size_t()
            check(bridge().cucachePythonCapacity(device, ctypes.byref(capacity)))
            size = int(fraction * capacity.value)
        limit = _library.size(size or 0, "size")
        if not _library.serves_torch:
            check(bridge().cucachePythonSetLimit(limit, device))
        self._limits[device.value] = limit.value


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

    pool = MemoryPool()
    _library.configure(options)
    cupy.cuda.set_allocator(pool.malloc)
    return pool
