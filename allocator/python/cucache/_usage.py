"""What the process-wide allocator holds, whichever framework is using it."""

import contextlib
import ctypes
import dataclasses
import operator
from collections.abc import Iterator
from typing import Literal

from ._library import bridge, check, size

_TakeFigure = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_uint64)
_TakeText = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)


@dataclasses.dataclass(frozen=True)
class Stats:
    """One device's figures, named as in the usage report."""

    in_use_bytes: int
    peak_in_use_bytes: int
    held_bytes: int
    peak_held_bytes: int
    cached_bytes: int
    largest_free_bytes: int
    limit: int
    live_blocks: int
    malloc_calls: int
    free_calls: int
    hits: int
    misses: int
    driver_calls: int
    fences: int
    waits: int
    releases: int
    stalls: int


def stats(device: int | None = None) -> Stats:
    """The figures of a device, by default the current one."""
    if device is not None and not 0 <= operator.index(device) < 1 << 31:
        raise ValueError(f"there is no device {device}")
    figures: dict[str, int] = {}

    def take(name: bytes, value: int) -> None:
        figures[name.decode()] = value

    index = ctypes.c_int(-1 if device is None else device)
    check(bridge().cucachePythonStats(index, _TakeFigure(take)))
    return Stats(*(figures[field.name] for field in dataclasses.fields(Stats)))


def trim(floor: int = 0) -> int:
    """Gives unused memory back to the driver, and returns how many bytes.

    Each device keeps at least `floor` bytes.
    """
    released = ctypes.c_size_t()
    check(bridge().cucachePythonTrim(size(floor, "floor"), ctypes.byref(released)))
    return released.value


def report(format: Literal["text", "json"] = "text") -> str:
    """The usage report, which includes the live bytes of each tag."""
    if format not in ("text", "json"):
        raise ValueError(f"the format must be 'text' or 'json', not {format!r}")
    parts: list[bytes] = []
    take = _TakeText(lambda text, length: parts.append(ctypes.string_at(text, length)))
    check(bridge().cucachePythonReport(ctypes.c_bool(format == "json"), take))
    return parts[0].decode(errors="replace")


@contextlib.contextmanager
def tag(name: str) -> Iterator[None]:
    """Names this thread's allocations in reports, traces and out-of-memory errors."""
    if not isinstance(name, str):
        raise TypeError(f"a tag must be text, not {name!r}")
    text = name.encode(errors="backslashreplace")
    scope = ctypes.c_void_p()
    length = ctypes.c_size_t(len(text))
    check(bridge().cucachePythonOpenTag(text, length, ctypes.byref(scope)))
    try:
        yield
    finally:
        check(bridge().cucachePythonCloseTag(scope))
