"""Puts an unchanged program's PyTorch and CuPy on cucache, for `cucache run`.

The command sets CUCACHE_RUN, by which cucache.pth runs this in the program and in
every interpreter that it starts. Each framework is switched as soon as it has been
imported, since a process group may call the allocator before CUDA has been started.
"""

import atexit
import contextlib
import importlib.util
import json
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import _library, _usage, cupy, torch


def _switch_torch(module: Any) -> None:
    if module.version.cuda is not None:
        _library.stand_aside()  # Whichever allocator it ends up with has a cache.
        torch._install({}, provisional=True)


def _switch_cupy(module: Any) -> None:
    # The program asks CuPy for the pool that it wants to measure or empty.
    module._default_memory_pool = cupy.install()
    _library.stand_aside()


@atexit.register
def _write_no_empty_report() -> None:
    """A launcher or a data worker imports PyTorch, and allocates nothing."""
    with contextlib.suppress(_library.Error, ValueError):
        if _library.configured and not json.loads(_usage.report("json"))["pools"]:
            _library.configure({"report": ""})


class _Finder:
    """Finds a framework as usual, and switches it once its module has run."""

    def __init__(self, name: str, switch: Callable[[Any], None]) -> None:
        self._name, self._switch, self._searching = name, switch, False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_switch(module: ModuleType) -> None:
            execute(module)
            if module.__name__ != name:  # A loader may serve many.
                return
            try:
                self._switch(module)
            except Exception as error:  # noqa: BLE001, as the program must still run.
                print(
                    f"cucache: warning: {name} keeps its own allocator: {error}",
                    file=sys.stderr,
                )

        loader.exec_module = execute_and_switch
        return spec


def watch_imports() -> None:
    # Python reads a .pth file twice in some virtual environments.
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path[:0] = [
            _Finder("torch", _switch_torch),
            _Finder("cupy", _switch_cupy),
        ]
