"""Compiles the allocator against the installed PyTorch, once.

PyTorch's allocator interface is a C++ class that changes from release to
release, so no compiled form of it could be shipped.
"""

import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ._build import CUDA_MAJOR, TOOLKIT
from ._library import PACKAGE, Error

KNOWN_TORCH = "2.11 to 2.16"


def cuda_root() -> Path:
    """The toolkit that the package was built for, or else NVIDIA's wheels."""
    nvidia = importlib.util.find_spec("nvidia")
    wheels = nvidia.submodule_search_locations or [] if nvidia else []
    roots = [Path(TOOLKIT)] if TOOLKIT else []
    roots += [Path(folder, f"cu{CUDA_MAJOR}") for folder in wheels]
    for root in roots:
        if (root / "include/crt/host_defines.h").exists():
            return root
    raise Error(
        f"cucache cannot find the headers of CUDA {CUDA_MAJOR}. "
        "Run: pip install nvidia-cuda-runtime nvidia-cuda-crt"
    )


def torch_flags() -> list[str]:
    """What any shared library needs in order to use PyTorch's CUDA allocator."""
    import torch

    root = Path(torch.__file__).parent
    return [
        *("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fno-plt"),
        "-fvisibility=hidden",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-isystem{root / 'include'}",
        f"-isystem{cuda_root() / 'include'}",
        # The CUDA runtime is the one that PyTorch has loaded.
        *(f"-L{root / 'lib'}", "-lc10", "-lc10_cuda"),
    ]


def _cache() -> Path:
    if folder := os.environ.get("CUCACHE_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cucache")


def _compile(sources: list[Path], output: Path) -> None:
    import torch

    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if shutil.which(compiler[0]) is None:
        raise Error(
            f"cucache needs a C++ compiler once for each PyTorch, and there is no "
            f"{compiler[0]!r}. Install one (apt-get install g++), or set CXX."
        )
    print(f"cucache: compiling for PyTorch {torch.__version__}, once", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        built = Path(scratch, output.name)
        # As one file, so that PyTorch's headers are read once.
        command = [*compiler, *(f"-include{source}" for source in sources[1:])]
        command += [str(sources[0]), f"-I{PACKAGE / 'include'}", *torch_flags()]
        command += [str(PACKAGE / "lib/libcucache.so.0"), "-o", str(built)]
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
        if done.returncode != 0:
            raise Error(
                f"cucache's allocator does not compile with {shlex.join(compiler)} "
                f"for PyTorch {torch.__version__}. It is made for PyTorch "
                f"{KNOWN_TORCH} and g++ 12 or later: use those, or a later cucache.\n"
                + done.stderr[:4000]
            )
        built.replace(output)


def allocator_library() -> Path:
    """The compiled allocator, from the cache if it is there."""
    import filelock
    import torch

    # Neither the compiler nor any path is part of the name, so that a cache can
    # be filled in one place and used in another that has no compiler.
    digest = hashlib.sha256(
        f"{torch.version.git_version} {os.uname().machine}".encode()
    )
    for file in sorted([*PACKAGE.glob("c10/*"), *PACKAGE.glob("include/cucache/*.h")]):
        digest.update(file.read_bytes())
    output = _cache() / f"torch-{torch.__version__}-{digest.hexdigest()[:16]}.so"
    if output.exists():
        return output
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        # The ranks of a job start together, and only one need compile.
        with filelock.FileLock(output.with_suffix(".lock")):
            if not output.exists():
                _compile(sorted(PACKAGE.glob("c10/*.cc")), output)
    except OSError as error:
        raise Error(
            f"cucache cannot compile its allocator in {output.parent} ({error}). "
            "Set CUCACHE_CACHE_DIR to a folder that you can write to."
        ) from None
    return output
