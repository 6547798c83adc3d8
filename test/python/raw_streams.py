"""Streams and captures that a library makes without telling the framework."""

import contextlib
import ctypes

import torch


@contextlib.contextmanager
def external_stream():
    runtime, handle = ctypes.CDLL(None), ctypes.c_void_p()
    assert runtime.cudaStreamCreateWithFlags(ctypes.byref(handle), 1) == 0
    yield torch.cuda.ExternalStream(handle.value)
    assert runtime.cudaStreamDestroy(handle) == 0


@contextlib.contextmanager
def capturing(handle):
    """Fails if the capture is ruined."""
    runtime, graph = ctypes.CDLL(None), ctypes.c_void_p()
    stream = ctypes.c_void_p(handle)
    assert runtime.cudaStreamBeginCapture(stream, 0) == 0
    try:
        yield
    finally:
        assert runtime.cudaStreamEndCapture(stream, ctypes.byref(graph)) == 0
        assert runtime.cudaGraphDestroy(graph) == 0
