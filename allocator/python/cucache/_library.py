"""Loads the native library, and turns its failures into exceptions."""

import ctypes
import functools
import os
from collections.abc import Mapping
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent

Option = str | int | float | bool | os.PathLike[str]


class Error(RuntimeError):
    """cucache cannot do what was asked. The message says why."""


class OutOfMemoryError(Error, MemoryError):
    """A request does not fit. PyTorch and CuPy raise their own types instead."""


# By the numbers of `Outcome` in bridge.cc.
_EXCEPTIONS: dict[int, type[Exception]] = {1: ValueError, 2: OutOfMemoryError, 3: Error}

configured: set[str] = set()  # The names of the options that have been set.
serves_torch = False


@functools.cache
def bridge() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(PACKAGE / "lib/libcucache-python.so"))
    except OSError as error:
        raise Error(
            f"cucache cannot load its library ({error}). Install cucache again, "
            "with its dependencies, which include the CUDA runtime."
        ) from None
    library.cucachePythonMessage.restype = ctypes.c_char_p
    library.cucachePythonUseStacks()
    library.cucachePythonIsMapped.restype = ctypes.c_bool
    return library


def check(outcome: int) -> None:
    if outcome != 0:
        message = bridge().cucachePythonMessage().decode(errors="replace")
        raise _EXCEPTIONS[outcome](message)


def size(value: int, name: str) -> ctypes.c_size_t:
    """ctypes would wrap a number that is out of range."""
    if not 0 <= value < 1 << 64:
        raise ValueError(f"{name} must be a number of bytes, not {value}")
    return ctypes.c_size_t(value)


def configure(options: Mapping[str, Option], **defaults: Option) -> None:
    """Sets a framework's options, over the environment's, over its defaults."""
    # A framework's own pool gives a block only to the stream that allocated it,
    # and never makes one stream wait for another.
    defaults |= {"keep_to_stream": True, "prefer": "overlap"}
    for name in list(defaults):
        if name in configured or os.getenv(f"CUCACHE_{name.upper()}"):
            del defaults[name]
    try:
        _set(defaults | dict(options))
    except ValueError:
        # The first framework has live blocks, so the second does without its defaults.
        if options or not configured:
            raise


def _set(options: Mapping[str, Option]) -> None:
    words = []
    for name, value in options.items():
        if not isinstance(value, str | int | float | os.PathLike):
            raise TypeError(f"{name} must be text, a number or a path, not {value!r}")
        text = os.fsencode(value if isinstance(value, os.PathLike) else str(value))
        if b"\0" in text:
            raise ValueError(f"{name} has a null character in it")
        words += [name.encode(), text]
    settings = (ctypes.c_char_p * len(words))(*words)
    check(bridge().cucachePythonConfigure(settings, ctypes.c_size_t(len(options))))
    configured.update(options)


def stand_aside() -> None:
    """Stops `cucache run` from catching this process's calls of CUDA."""
    if tell := getattr(ctypes.CDLL(None), "cucachePreloadStandAside", None):
        tell()
