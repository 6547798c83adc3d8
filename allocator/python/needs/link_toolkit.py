"""Links NVIDIA's wheels into a folder that is laid out as a CUDA toolkit is.

Usage: link_toolkit.py FOLDER
"""

import sys
from importlib import metadata
from pathlib import Path


def main(toolkit: Path) -> None:
    files = metadata.files("nvidia-cuda-runtime") or []
    (runtime,) = (Path(f.locate()) for f in files if f.name.startswith("libcudart.so"))
    (toolkit / "lib").mkdir(parents=True, exist_ok=True)
    for link, target in (
        (toolkit / "include", runtime.parents[1] / "include"),
        (toolkit / "lib/libcudart.so", runtime),
        (toolkit / "lib" / runtime.name, runtime),
    ):
        link.unlink(missing_ok=True)
        link.symlink_to(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
