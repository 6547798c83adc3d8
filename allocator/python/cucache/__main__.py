"""The `cucache` command, which is a native program inside the package."""

import os
import signal
import sys

from ._library import PACKAGE


def main() -> None:
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if sys.argv[1:2] == ["run"]:
        os.environ["CUCACHE_RUN"] = "1"  # See _startup.py.
    command = PACKAGE / "bin/cucache"
    os.execv(command, [str(command), *sys.argv[1:]])


if __name__ == "__main__":
    main()
