"""The optional peers: installed from their packages, outside the source tree."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from .runner import SOURCE, RaceError, Runner, run_tool, say, targets


@dataclass(frozen=True)
class Peer:
    name: str  # Of its folder in the cache, and of its file in bench/peers.
    title: str
    install: list[str]  # The folder is appended.
    includes: list[str]
    libraries: list[str]
    flags: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()


PEERS = [
    Peer(
        name="pytorch",
        title="PyTorch 2.10.0",
        install=[
            *("micromamba", "create", "--yes", "--no-deps"),
            *("--override-channels", "--channel", "conda-forge"),
            *("libtorch=2.10.0=cuda130*", "libstdcxx", "libgcc", "--prefix"),
        ],
        includes=["include"],
        libraries=["lib/libc10.so", "lib/libc10_cuda.so"],
        # It needs a newer one than most systems have, and a process has only one.
        preload=("lib/libstdc++.so.6",),
    ),
    Peer(
        name="rmm",
        title="RMM 25.10.0",
        install=[
            *(sys.executable, "-m", "pip", "install", "--no-deps", "--upgrade"),
            *("librmm-cu13==25.10.0", "rapids-logger==0.1.*", "--target"),
        ],
        includes=["librmm/include", "rapids_logger/include"],
        libraries=[
            "librmm/lib64/librmm.so",
            "rapids_logger/lib64/librapids_logger.so",
        ],
        flags=("-DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE",),
    ),
]


def is_installed(peer: Peer, folder: Path) -> bool:
    return all((folder / file).exists() for file in peer.libraries)


def install(peer: Peer, folder: Path) -> None:
    if shutil.which(peer.install[0]) is None:
        raise RaceError(f"installing it needs {peer.install[0]}")
    say(f"installing {peer.title} in {folder}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    run_tool([*peer.install, folder])


def compiler(build: Path) -> list[str]:
    """The compiler that built the benchmark, with the toolkit's headers."""
    sources = targets(build)["allocator-bench"]["target_sources"][0]
    includes = [word for word in sources["parameters"] if word.startswith("-isystem")]
    return [*sources["compiler"], *includes]


def build_module(peer: Peer, folder: Path, build: Path) -> Path:
    source = SOURCE / f"bench/peers/{peer.name}.cc"
    libraries = [folder / file for file in peer.libraries]
    module = build / f"bench/{peer.name}-peer.so"
    stamp = module.with_suffix(".command")
    command = [
        *compiler(build),
        *("-std=c++20", "-O3", "-DNDEBUG", "-shared", "-fPIC", "-fno-plt"),
        *("-fvisibility=hidden", "-fno-semantic-interposition", *peer.flags),
        f"-I{SOURCE}",
        *(f"-isystem{folder / include}" for include in peer.includes),
        *map(str, [source, *libraries, "-o", module]),
        # Unlike a RUNPATH, this also serves the libraries' own needs.
        "-Wl,--disable-new-dtags",
        *(f"-Wl,-rpath,{library.parent}" for library in libraries),
    ]
    headers = ["bench/allocator/contestant.h", "bench/workloads/workload.h"]
    inputs = [source, *(SOURCE / header for header in headers), *libraries]
    recipe = repr([command, [file.stat().st_mtime_ns for file in inputs]])
    if not (module.exists() and stamp.exists() and stamp.read_text() == recipe):
        say(f"building the module for {peer.title}")
        run_tool(command)
        stamp.write_text(recipe)
    return module


def enter_peers(runner: Runner, cache: Path, install_missing: bool) -> list[str]:
    """Adds each peer that works to `runner`. Returns a sentence about each."""
    notes = []
    for peer in PEERS:
        folder = cache / peer.name
        try:
            if install_missing and not is_installed(peer, folder):
                install(peer, folder)
            if not is_installed(peer, folder):
                notes.append(f"{peer.title} is not installed: see --install-peers.")
                continue
            module = build_module(peer, folder, runner.build)
        except RaceError as error:
            say(f"leaving out {peer.title}: {error}")
            notes.append(f"{peer.title} could not be set up, and is left out.")
            continue
        runner.flags.append(f"--peer={module}")
        runner.preload += [folder / file for file in peer.preload]
        notes.append(f"{peer.title} is its own package's code.")
    return notes
