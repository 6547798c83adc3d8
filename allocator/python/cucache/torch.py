"""cucache as PyTorch's CUDA allocator."""

import ctypes
import os
import re
import warnings

from . import _compile, _library
from ._build import CUDA_MAJOR
from ._library import Error, Option

__all__ = ["install"]


def install(**options: Option) -> None:
    """Makes cucache PyTorch's allocator. Call it before the first CUDA tensor.

    The options are cucache's own, such as `source="mapped"` or `limit="50%"`.
    The first call for each version of PyTorch runs a C++ compiler.
    """
    _check_build()
    import torch

    if torch.cuda.get_allocator_backend() == "cucache":
        if options:
            raise Error(
                "cucache is already PyTorch's allocator. "
                "Give the options to the first call of install()."
            )
        return
    _check_unused()
    _library.configure(options)
    _warn_of_unread_settings()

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
    _check_unused()
    if failure := library.cucacheInstallInTorch():
        raise Error(failure.decode(errors="replace"))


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
    if not torch.cuda.is_initialized():
        return
    if any(map(torch.cuda.max_memory_reserved, range(torch.cuda.device_count()))):
        raise Error(
            "PyTorch has already allocated CUDA memory. Call cucache.torch.install() "
            "before the first CUDA tensor is made, at the top of the program."
        )
    if torch._C._cuda_isHistoryEnabled():
        raise Error(
            "PyTorch's own allocator is recording its history. "
            "Call cucache.torch.install() before _record_memory_history()."
        )


def _warn_of_unread_settings() -> None:
    # Pinned memory stays PyTorch's, and the fraction is served.
    read = re.compile("pinned_.*|per_process_memory_fraction|backend")
    unread = [
        f"{name} in {variable}"
        for variable in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
        for name in re.findall(r"([a-z]\w*)\s*:", os.environ.get(variable, ""))
        if not read.fullmatch(name)
    ]
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") not in ("", "0"):
        unread.append("PYTORCH_NO_CUDA_MEMORY_CACHING")
    if unread:
        warnings.warn(
            f"cucache does not read {', '.join(unread)}. Give install() an option "
            'instead: source="mapped" for expandable segments, memory_factor to hold '
            "less, or cache_memory=False for no caching.",
            stacklevel=3,
        )
