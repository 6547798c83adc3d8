"""The page of `cucache report`, from Python."""

import dataclasses
import html
import os
import pickle
import subprocess
from pathlib import Path

from ._library import PACKAGE, Error


@dataclasses.dataclass(frozen=True)
class Page:
    """One file of HTML that works offline. A notebook shows it in the cell."""

    html: str = dataclasses.field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and script apart from the notebook's.
        return (
            '<iframe sandbox="allow-scripts" title="cucache report" '
            'style="width:100%;height:800px;border:0" '
            f'srcdoc="{html.escape(self.html)}"></iframe>'
        )


def page(source: object = None, *, device: int | None = None) -> Page:
    """Says where a program's memory goes, and what to do about it.

    `source` is the path of any file that `cucache report` reads, or a PyTorch
    memory snapshot. By default it is a snapshot of this process, taken now.
    """
    if source is None:
        import torch

        source = torch.cuda.memory._snapshot()
    if isinstance(source, str | os.PathLike):
        path, data = os.fsdecode(source), b""
    elif isinstance(source, dict | list):
        path, data = "-", pickle.dumps(source)
    else:
        raise TypeError(f"the source must be a path or a snapshot, not {source!r}")

    # The command must not write this process's own trace or report.
    own_files = ("CUCACHE_TRACE", "CUCACHE_REPORT")
    flags = [] if device is None else [f"--device={device}"]
    done = subprocess.run(
        [PACKAGE / "bin/cucache", "report", "--backend=sim", *flags, "-o", "-", "--", path],
        input=data,
        env={name: value for name, value in os.environ.items() if name not in own_files},
        capture_output=True,
        check=False,
    )
    # With status 1 the replay did not fit, and the page says why.
    if done.returncode not in (0, 1) or not done.stdout:
        lines = done.stderr.decode(errors="replace").splitlines()
        raise Error(lines[-1] if lines else f"cucache ended with status {done.returncode}")
    return Page(done.stdout.decode(errors="replace"))
