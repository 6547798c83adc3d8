"""Speed against memory, as an SVG picture."""

import io

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from .figures import Race, Row, is_ours, is_way_in

PANELS = {
    "held_ratio": "Peak held ÷ peak live",
    "min_capacity_ratio": "Smallest device that fits ÷ peak live",
}
MARKERS = "osD^vP<>X*hpdH"


def waste(ratio: float) -> float:
    """Memory is plotted by its excess, since most ratios are close to 1."""
    return max(ratio - 1, 0.001)


def draw(axes: Axes, means: Row, time: str, memory: str) -> None:
    unit = "Priced ns" if "priced" in time else "ns"
    when = "warm with jittered sizes" if time.startswith("jitter") else "first pass"
    axes.set(title=PANELS[memory], xlabel=f"{unit} per operation, {when}")
    axes.loglog()
    axes.grid(color="#e1e5ea")
    axes.set_axisbelow(True)
    axes.margins(0.1)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.yaxis.set_major_formatter(lambda excess, _: f"{1 + excess:g}")
    for place, (name, figures) in enumerate(means.items()):
        if memory not in figures or time not in figures:
            continue
        axes.scatter(
            figures[time],
            waste(figures[memory]),
            s=60,
            marker=MARKERS[place % len(MARKERS)],
            color="#0969da" if is_ours(name) else "#59636e",
            label=name,
        )


def svg(race: Race) -> str:
    names = list(race.traces)
    subject = names[0] if len(names) == 1 else f"geometric means of {len(names)} traces"
    subject = "".join(letter if letter.isprintable() else "?" for letter in subject)
    title = f"Speed against memory: {subject[:60]}{'…' * (len(subject) > 60)}"
    time = race.time_figure("jitter_")
    if not race.ranking(time):
        time = race.time_figure()
    means = {
        name: figures for name, figures in race.means.items() if not is_way_in(name)
    }
    caption = f"Measured on a GPU: {race.device}."
    if race.device == "simulated":
        caption = "Simulated, with modelled prices for CUDA's calls."
    caption += " Lower left is better. Logarithmic in time and in excess memory."

    # Text stays text, a $ is no formula, and the same race gives the same file.
    with matplotlib.rc_context(
        {"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": "race"}
    ):
        figure = Figure(figsize=(11, 4.8), layout="constrained")
        figure.suptitle(title, fontweight="bold")
        figure.supxlabel(caption, fontsize="medium")
        shown = [
            memory for memory in PANELS if any(memory in m for m in means.values())
        ]
        for place, memory in enumerate(shown):
            draw(figure.add_subplot(1, len(shown), place + 1), means, time, memory)
        if shown:
            keys = {
                mark.get_label(): mark for a in figure.axes for mark in a.collections
            }
            figure.legend(
                handles=keys.values(), loc="outside right center", frameon=False
            )
        picture = io.StringIO()
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return picture.getvalue()
