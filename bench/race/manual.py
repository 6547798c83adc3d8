"""Puts results into the manual and the README, between their marker comments."""

from .figures import PUBLISHED, Race
from .markdown import table
from .runner import SOURCE, RaceError
from .tables import mean_and_worst

MANUAL = SOURCE / "docs/results.md"
README = SOURCE / "README.md"
PLOT = SOURCE / "docs/race.svg"
# Each section's page.
PAGES = {
    **dict.fromkeys(("race", "generated", "pytorch", "public", "scaling"), MANUAL),
    "comparison": README,
}

README_ROWS = {
    "cucache-Stream": "**cucache** on a named stream",
    "cucache-mapped": "The same with `CUCACHE_SOURCE=mapped`",
    "cucache-streamless": "**cucache** with no stream, safe on every stream",
    "cucache-drop-in": "**cucache** in place of `cudaFree`, which waits",
    "no-cache": "Plain `cudaMalloc` and `cudaFree`",
    "rmm-pool": "RMM's pool, starting empty",
    "rmm-pool-sized": "RMM's pool, sized beforehand",
    "rmm-binning-sized": "RMM's bins over that pool",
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
        f"{time} per call, first pass": (race.time_figure(), ",.0f"),
        f"{time}, warm with jittered sizes": (race.time_figure("jitter_"), ",.0f"),
        "Modelled step ÷ a costless allocator's": ("step_sized_ratio", ".3f"),
        "Peak held ÷ live": ("held_ratio", ".2f"),
        "Smallest device ÷ live": ("min_capacity_ratio", ".2f"),
    }
    cells = [mean_and_worst(race, *column) for column in columns.values()]
    rows = [
        [title, *(cell(name) for cell in cells)]
        for name, title in README_ROWS.items()
        if race.means.get(name)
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
