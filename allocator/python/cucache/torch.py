"""cucache as PyTorch's CUDA allocator."""

import ctypes
import os
import re
import threading
import warnings
from typing import Any

from . import _compile, _library
from ._build import CUDA_MAJOR
from ._library import Error, Option

__all__ = ["install"]

# `cucache run` has installed it, and the program may still choose the options.
_provisional = False


def install(**options: Option) -> None:
    """Makes cucache PyTorch's allocator. Call it before the first CUDA tensor.

    The options are cucache's own, such as `source="mapped"` or `limit="50%"`.
    The first call for each version of PyTorch runs a C++ compiler.
    """
    _install(options, provisional=False)


def _install(options: dict[str, Option], provisional: bool) -> None:
    global _provisional
    _check_build()
    import torch

    if torch.cuda.get_allocator_backend() != "cucache":
        _check_unused()
        _library.configure(options, **_defaults_from_torch())
        _load()
    elif options:
        if not _provisional or _has_allocated():
            raise Error(
                "cucache is already PyTorch's allocator. Give the options to the "
                "first call of install(), before the first CUDA tensor is made."
            )
        fractions = list(map(torch.cuda.get_per_process_memory_fraction, _devices()))
        _library.configure(options)
        _load()
        for device, fraction in enumerate(fractions):
            if fraction < 1 and "limit" not in options:
                torch.cuda.set_per_process_memory_fraction(fraction, device)
    _provisional = provisional


def _load() -> None:
    import torch

    path = _compile.allocator_library()
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise Error(
            f"cucache cannot load its allocator ({error}). "
            f"Delete {path}, and it will be compiled again."
        ) from None
    library.cucacheInstallInTorch.restype = ctypes.c_char_p
    # Another thread may have made a tensor while the compiler ran.
    if torch.cuda.get_allocator_backend() != "cucache":
        _check_unused()
    if failure := library.cucacheInstallInTorch():
        raise Error(failure.decode(errors="replace"))
    _library.serves_torch = True
    _library.stand_aside()
    if _library.bridge().cucachePythonIsMapped():
        _pass_refusals_through_queues()


def _pass_refusals_through_queues() -> None:
    """A queue pickles on a thread of its own, where an error would only be printed,
    and the receiver would wait for ever. So the receiver raises it instead."""
    from multiprocessing.reduction import ForkingPickler

    import torch
    from torch.multiprocessing.reductions import reduce_tensor

    def reduce(tensor: Any) -> Any:
        try:
            return reduce_tensor(tensor)
        except NotImplementedError as error:
            if threading.current_thread().name != "QueueFeederThread":
                raise
            return torch._assert, (False, str(error))  # It may lack cucache.

    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, reduce)


def _devices() -> range:
    """Those that PyTorch can be asked about without starting CUDA."""
    import torch

    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)


def _has_allocated() -> bool:
    import torch

    return any(map(torch.cuda.max_memory_reserved, _devices()))


def _check_build() -> None:
    try:
        import torch
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise Error("PyTorch is not installed. Run: pip install torch") from None

    remedy = f"Install a PyTorch for CUDA {CUDA_MAJOR}"
    if torch.version.cuda is None:
        raise Error(f"PyTorch {torch.__version__} was built without CUDA. {remedy}.")
    major = int(torch.version.cuda.split(".")[0])
    if major != CUDA_MAJOR:
        raise Error(
            f"PyTorch {torch.__version__} uses CUDA {major}, and this cucache uses CUDA "
            f"{CUDA_MAJOR}. {remedy}, or install cucache from its source with "
            f"pip install -Csetup-args=-Dtoolkit=/path/to/cuda-{major}"
        )


def _check_unused() -> None:
    import torch

    backend = torch.cuda.get_allocator_backend()
    if backend != "native":
        raise Error(
            f"PyTorch's allocator has already been changed, to {backend!r}. Remove the "
            "backend from PYTORCH_CUDA_ALLOC_CONF, or the change_current_allocator call."
        )
    if _has_allocated():
        raise Error(
            "PyTorch has already allocated CUDA memory. Call cucache.torch.install() "
            "before the first CUDA tensor is made, at the top of the program."
        )
    if _devices() and torch._C._cuda_isHistoryEnabled():
        raise Error(
            "PyTorch's own allocator is recording its history. "
            "Call cucache.torch.install() before _record_memory_history()."
        )
    if _nccl_follows_segments():
        raise Error(
            "NCCL is to register the segments of PyTorch's own allocator. "
            "Call cucache.torch.install() before init_process_group()."
        )


def _nccl_follows_segments() -> bool:
    """A group attaches to the allocator once. It would register cucache's segments,
    and never hear that they had gone."""
    import torch.distributed as dist

    hook = os.environ.get("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "")
    return (
        hook.lower() in ("1", "y", "yes", "t", "true")
        and dist.is_available()
        and dist.is_initialized()
        and "nccl" in dist.get_backend_config()
    )


def _defaults_from_torch() -> dict[str, Option]:
    """The options that stand for PyTorch's settings. It warns of those that have none."""
    defaults: dict[str, Option] = {}
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") not in ("", "0"):
        defaults["cache_memory"] = False
    # Pinned memory stays PyTorch's, and the fraction is served.
    read = re.compile("pinned_.*|per_process_memory_fraction|backend")
    unread = []
    for variable in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        settings = os.environ.get(variable, "")
        for name, value in re.findall(r"([a-z]\w*)\s*:\s*(\w*)", settings):
            if name == "expandable_segments":
                defaults["source"] = "mapped" if value == "True" else "segments"
            elif not read.fullmatch(name):
                unread.append(f"{name} in {variable}")
    if unread:
        warnings.warn(
            f"cucache does not read {', '.join(unread)}. To hold less memory, give "
            'install() an option instead: source="mapped", or prefer="memory".',
            stacklevel=4,
        )
    return defaults
