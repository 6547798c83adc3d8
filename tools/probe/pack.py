"""Gathers what tools/gpu-check runs into a folder that can be moved.

Usage: pack.py BUILD_DIR PACK_DIR PATTERN

    bin/ lib/ data/   programs, their libraries, and files that they are given
    cuda/ standin/    the real libcudart, and the stand-ins for CUDA's libraries
    python/           cucache's Python package, with the CUDA headers that it needs
    jobs/             a script for each test and benchmark in Meson's suite 'gpu',
                      numbered in the order in which they run
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[2]
# Every machine has the first group. The second is too large to carry, and comes
# with the toolkit on a machine with a GPU.
NOT_CARRIED = re.compile(
    r"(ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so)"
    r"|lib(cublas|cublasLt|cuda|nvJitLink)\.so"
)
STANDIN_SETTING = re.compile(r"CUCACHE_(SIM|STANDIN)_")
# A run may be cut short, so the jobs that teach most come first. Each entry is
# the start of a name, and the last takes any job.
ORDER = (
    "test-contract",
    "test-verify-streams",
    "test-verify-aliases",
    "test-verify-stitching",
    "test-verify-graph",
    "benchmark-torch",
    "benchmark-allocator-rival",
    "benchmark-allocator",
    "test-verify-wrapper",
    "test-verify",
    "benchmark-cupy",
    "test-",
    "",
)


def needed_libraries(file: Path) -> dict[str, Path]:
    """The libraries that an ELF file itself names, and where they are."""

    def output(*command: str) -> str:
        plain = {"PATH": "/usr/bin:/bin"}
        return subprocess.check_output([*command, file], text=True, env=plain)

    names = re.findall(r"\(NEEDED\).*\[(.*)\]", output("readelf", "-d"))
    if not names:
        return {}
    found = re.findall(r"^\s*(\S+) => (/.*) \(0x", output("ldd"), re.MULTILINE)
    return {name: Path(path) for name, path in found if name in names}


class Pack:
    def __init__(self, build: Path, folder: Path) -> None:
        self.build = build
        self.folder = folder
        self.copies: dict[Path, Path] = {}  # A file that is wanted again gets a link.
        self.runtime = Path()  # The toolkit's libcudart, once a program has led to it.

    def carry(self, file: Path, place: str) -> str:
        """Copies a file with the libraries it needs. Returns a word for bash."""
        target = self.folder / place
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            first = self.copies.setdefault(file.resolve(), target)
            if first != target:
                target.symlink_to(os.path.relpath(first, target.parent))
            else:
                shutil.copy(file, target)
                if target.read_bytes().startswith(b"\x7fELF"):
                    subprocess.run(["strip", target], check=True)
                    self.carry_libraries(file)
        return '"$PACK"/' + shlex.quote(place)

    def carry_libraries(self, file: Path) -> None:
        for name, path in needed_libraries(file).items():
            if name.startswith("libopenblas."):
                self.carry(self.build / "tools/probe/libno-blas.so", f"lib/{name}")
            elif name.startswith("libcudart."):
                self.carry(path, f"cuda/{name}")
                self.runtime = self.runtime if self.runtime.name else path
            elif not NOT_CARRIED.match(name):
                self.carry(path, f"lib/{name}")

    def carry_standins(self, folder: Path) -> None:
        for pattern in ("libcudart.so.*", "libcublas.so.*"):
            for file in folder.glob(pattern):
                if file.is_file() and self.build in file.resolve().parents:
                    self.carry(file, f"standin/{file.name}")

    def carry_python(self) -> None:
        """Lays the package out as its wheel does, so that nothing need be installed."""
        source = SOURCE / "allocator/python"
        package = self.folder / "python/cucache"
        generated = shutil.ignore_patterns("__pycache__", "_build.*")
        shutil.copytree(source / "cucache", package, ignore=generated)
        shutil.copytree(source / "c10", package / "c10")
        shutil.copytree(SOURCE / "allocator/include", package / "include")
        for built, name in (
            ("libcucache.so.0", "libcucache.so.0"),
            ("python/libcucache-python-bridge.so", "libcucache-python.so"),
        ):
            self.carry(self.build / "allocator" / built, f"python/cucache/lib/{name}")
        for name in ("libcuda.so.1", "libstandin-cublas.so"):
            standin = self.build / "tools/standin/frameworks" / name
            self.carry(standin, f"standin/frameworks/{name}")

        # PyTorch's own wheels lack some of the headers that its allocator includes.
        include = self.runtime.parents[1] / "include"
        rule = subprocess.check_output(
            ["c++", "-MM", f"-I{include}", "-xc++", "-"],
            input="#include <cuda.h>\n#include <cuda_runtime.h>\n",
            text=True,
        )
        for header in map(Path, shlex.split(rule)):
            if include in header.parents:
                place = f"python/cucache/cuda/include/{header.relative_to(include)}"
                self.carry(header, place)
        (package / "_build.py").write_text(
            "from pathlib import Path\n\n"
            f"CUDA_MAJOR = {self.runtime.suffix[1:]}\n"
            'TOOLKIT = str(Path(__file__).with_name("cuda"))\n'
        )

    def word(self, text: str) -> str:
        """An argument or a setting, with any file of ours that it names carried."""
        flag, value = "", text
        if match := re.fullmatch(r"(--[\w-]+=)(.+)", text):
            flag, value = match.groups()
        path = (self.build / value).resolve()
        if path == SOURCE / "bench/traces":
            return flag + '"$PACK"/traces'
        for root, place in ((self.build, "bin"), (SOURCE, "data")):
            if root in path.parents and path.is_file():
                return flag + self.carry(path, f"{place}/{path.relative_to(root)}")
        if Path(value).is_absolute() and self.build in path.parents:
            raise FileNotFoundError(f"the build is not finished: it lacks {path}")
        return shlex.quote(text)

    def add_job(self, name: str, job: dict[str, Any]) -> None:
        lines = []
        for key, value in job["env"].items():
            if key == "LD_LIBRARY_PATH":
                for folder in value.split(":"):
                    self.carry_standins(Path(folder))
            elif STANDIN_SETTING.match(key):
                setting = f"export {key}={self.word(value)}"
                lines.append(f'[[ -z "$SIMULATED" ]] || {setting}')
            else:
                lines.append(f"export {key}={self.word(value)}")
        lines.append("exec " + " ".join(map(self.word, job["cmd"])))
        turn = next(i for i, start in enumerate(ORDER) if name.startswith(start))
        script = self.folder / "jobs" / f"{turn:02}-{name}.sh"
        script.write_text("\n".join(lines) + "\n")


def main() -> None:
    build, folder = (Path(argument).resolve() for argument in sys.argv[1:3])
    pack = Pack(build, folder)
    (folder / "jobs").mkdir(parents=True)
    pack.carry(build / "tools/probe/cucache-probe", "bin/cucache-probe")
    pack.carry(SOURCE / "tools/gpu-check", "gpu-check")
    pack.carry_standins(build / "tools/standin")
    if (SOURCE / "bench/traces").is_dir():
        shutil.copytree(SOURCE / "bench/traces", folder / "traces")
    # `cucache run` looks for the second beside the first.
    for name in ("libcucache.so.0", "libcucache-preload.so"):
        pack.carry(build / "allocator" / name, f"lib/{name}")
    for kind in ("test", "benchmark"):
        listing = subprocess.check_output(["meson", "introspect", f"--{kind}s", build])
        for job in json.loads(listing):
            name = re.sub(r"[^\w.-]", "-", f"{kind}-{job['name']}")
            tagged = any(suite.endswith(":gpu") for suite in job["suite"])
            if tagged and re.search(sys.argv[3], name):
                pack.add_job(name, job)
    if (folder / "data/tools/probe/frameworks.py").exists():
        pack.carry_python()


if __name__ == "__main__":
    try:
        main()
    except (OSError, re.error, subprocess.CalledProcessError) as error:
        sys.exit(f"gpu-check: cannot pack: {error}")
