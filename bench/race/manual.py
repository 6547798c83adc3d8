"""Puts results into the manual and the README, between their marker comments."""

from .figures import PUBLISHED, Race
from .markdown import ABSENT, table
from .runner import SOURCE, RaceError

MANUAL = SOURCE / "docs/benchmarks.md"
README = SOURCE / "README.md"
PLOT = SOURCE / "docs/race.svg"
# Each section's page.
PAGES = {"race": MANUAL, "public": MANUAL, "scaling": MANUAL, "comparison": README}

README_ROWS = {
    "cucache-segments": "**cucache**",
    "cucache-mapped": "**cucache**, `CUCACHE_SOURCE=mapped`",
    "cucache-via-c-deferred": "**cucache** in place of `cudaFree`, deferred",
    "rmm-pool": "RMM's pool",
    "pytorch": "PyTorch",
    "pytorch-expandable": "PyTorch, expandable segments",
    "cub": "CUB",
    PUBLISHED: "`cudaMallocAsync`, at its published price",
    "cudaMallocAsync": "`cudaMallocAsync`",
}


def comparison(race: Race) -> str:
    """The README's table."""
    time = "Priced ns" if race.device == "simulated" else "ns"
    columns = {
        f"{time} per operation, first pass": (race.time_figure(), ",.0f"),
        f"{time}, warm": (race.time_figure("warm_"), ",.0f"),
        "Peak held ÷ live": ("held_ratio", ".3f"),
        "The same, backward on a second thread": ("backward_held_ratio", ".3f"),
        "Smallest device ÷ live": ("min_capacity_ratio", ".3f"),
        "Driver calls": ("driver_calls", ",.0f"),
    }
    rows = [
        [
            title,
            *(
                format(means[figure], form) if figure in means else ABSENT
                for figure, form in columns.values()
            ),
        ]
        for name, title in README_ROWS.items()
        if (means := race.means.get(name))
    ]
    return table(["Allocator", *columns], rows) + "\n"


def around(section: str) -> tuple[str, str]:
    """The page up to a section's results, and after them, markers included."""
    start, end = f"<!-- {section} -->\n", f"<!-- end of {section} -->\n"
    before, _, rest = PAGES[section].read_text(encoding="utf-8").partition(start)
    if end not in rest:
        markers = f"{start.strip()} and {end.strip()}"
        raise RaceError(f"{PAGES[section]} lacks the lines {markers}")
    return before + start, end + rest.partition(end)[2]


def check_markers() -> None:
    for section in PAGES:
        around(section)


def update(section: str, markdown: str) -> None:
    before, after = around(section)
    PAGES[section].write_text(f"{before}\n{markdown}\n{after}", encoding="utf-8")
