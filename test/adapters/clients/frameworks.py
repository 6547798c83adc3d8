#!/usr/bin/env python3
"""Switches PyTorch or CuPy over to cucache, and checks that it took.

Usage: frameworks.py torch|cupy|mocked LIBRARY

The first two need the framework and a GPU, and otherwise exit with status 77.
The last runs the same lines against mocks, and then plays each framework's part.
"""
# mypy: disable-error-code="import-not-found, import-untyped, unused-ignore"

import ctypes
import importlib
import sys
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any
from unittest import mock

SIZE = 1 << 20


def use_in_torch() -> None:
    import torch

    lib = ctypes.CDLL("libcucache.so.0")
    plugin = torch.cuda.memory.CUDAPluggableAllocator(
        "libcucache.so.0", "cucacheTorchAlloc", "cucacheTorchFree"
    )
    hooks = plugin.allocator()
    hooks.set_record_stream_fn(
        ctypes.cast(lib.cucacheTorchRecordStream, c_void_p).value
    )
    hooks.set_reset_fn(ctypes.cast(lib.cucacheTorchReset, c_void_p).value)
    lib.cucacheTorchRecordStream(None, None)
    torch.cuda.memory.change_current_allocator(plugin)


def use_in_cupy() -> None:
    import cupy

    lib = ctypes.CDLL("libcucache.so.0")
    lib.cucacheCupyMallocAsync.restype = c_void_p
    lib.cucacheGetLastErrorMessage.restype = c_char_p
    streams = {}  # Keeps each block's stream alive until the block is freed.

    def malloc(size: int, device: int) -> int:
        stream = cupy.cuda.get_current_stream()
        block = lib.cucacheCupyMallocAsync(c_size_t(size), device, c_void_p(stream.ptr))
        if not block:
            raise MemoryError(lib.cucacheGetLastErrorMessage().decode(errors="replace"))
        streams[block] = stream
        return int(block)

    def free(block: int, device: int) -> None:
        stream = streams.pop(block)
        lib.cucacheCupyFreeAsync(c_void_p(block), c_void_p(stream.ptr))

    cupy.cuda.set_allocator(cupy.cuda.PythonFunctionAllocator(malloc, free).malloc)


def owned(lib: ctypes.CDLL, block: int) -> bool:
    return bool(lib.cucacheOwns(c_void_p(block)))


def check_torch(lib: ctypes.CDLL, torch: Any) -> None:
    use_in_torch()
    side = torch.cuda.Stream()
    for value in range(20):
        ones = torch.full((SIZE,), value, dtype=torch.int64, device="cuda")
        block = ones.data_ptr()
        assert owned(lib, block)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**7)
            total = ones.sum()
        ones.record_stream(side)
        del ones
        torch.full((SIZE,), -1, dtype=torch.int64, device="cuda")
        side.synchronize()
        assert total.item() == value * SIZE, "the block was reused too early"
    del total
    torch.cuda.empty_cache()
    assert not owned(lib, block)


def check_cupy(lib: ctypes.CDLL, cupy: Any) -> None:
    use_in_cupy()
    for value in range(20):
        with cupy.cuda.Stream(non_blocking=True):
            array = cupy.full(SIZE, value, dtype=cupy.int64)
            assert owned(lib, array.data.ptr)
            assert int(array.sum()) == value * SIZE


def check_mocked(lib: ctypes.CDLL) -> None:
    torch = sys.modules["torch"] = mock.Mock()
    cupy = sys.modules["cupy"] = mock.Mock()
    function = ctypes.CFUNCTYPE

    use_in_torch()
    plugin = torch.cuda.memory.CUDAPluggableAllocator
    path, alloc_name, free_name = plugin.call_args.args
    hooks = plugin.return_value.allocator.return_value
    loaded = ctypes.CDLL(path)
    block = function(c_void_p, c_size_t, c_int, c_void_p)((alloc_name, loaded))(
        SIZE, 0, None
    )
    assert owned(lib, block)
    (address,) = hooks.set_record_stream_fn.call_args.args
    function(None, c_void_p, c_void_p)(address)(block, None)
    function(None, c_void_p, c_size_t, c_int, c_void_p)((free_name, loaded))(
        block, SIZE, 0, None
    )
    (address,) = hooks.set_reset_fn.call_args.args
    function(None)(address)()
    assert not owned(lib, block)

    use_in_cupy()
    cupy.cuda.get_current_stream.return_value.ptr = 0
    malloc, free = cupy.cuda.PythonFunctionAllocator.call_args.args
    free(malloc(5 << 30, 0), 0)
    try:
        malloc(1 << 42, 0)
    except MemoryError as error:
        assert "out of memory" in str(error)
    else:
        raise AssertionError("a failure did not raise")


def main(name: str, library: str) -> int:
    if name == "mocked":
        check_mocked(ctypes.CDLL(library))
        return 0
    try:
        framework = importlib.import_module(name)
    except ImportError:
        print(f"{name} is not installed")
        return 77
    if not framework.cuda.is_available():
        print(f"{name} finds no GPU")
        return 77
    # Once it is loaded, its soname finds it.
    {"torch": check_torch, "cupy": check_cupy}[name](ctypes.CDLL(library), framework)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
