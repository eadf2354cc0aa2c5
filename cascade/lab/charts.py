"""The report's charts, as SVG."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cascade.core.tree import Node, descendants
from cascade.lab.compare import ArmResult
from cascade.lab.figures import accepted_path
from cascade.results import Chunk, short_name
from cascade.safety import printable

COLOURS = ("#5b6770", "#0072b2", "#e69f00", "#cc79a7", "#009e73", "#56b4e9", "#d55e00", "#8a7d00", "#000000")
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a name or a token with dollar signs is still text
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def svg(draw: Callable[[Axes], None], width: float, height: float) -> str:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        figure = Figure((width, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return "<svg" + text.getvalue().partition("<svg")[2]


def _name_rows(axes: Axes, arms: Sequence[ArmResult]) -> None:
    axes.set_yticks(range(len(arms)), [printable(arm.name)[:40] for arm in arms])
    axes.invert_yaxis()


def speedups(axes: Axes, arms: Sequence[ArmResult]) -> None:
    for row, arm in enumerate(arms):
        low, high = arm.overall.speedup_interval
        axes.barh(row, arm.overall.speedup, 0.7, color=colour(row))
        axes.hlines(row, low, high, "black")
        axes.annotate(
            f"{arm.overall.speedup:.2f}x", (max(high, arm.overall.speedup), row), (4, -3), textcoords="offset points"
        )
    _name_rows(axes, arms)
    axes.margins(x=0.14)
    axes.set_xlabel("times plain decoding, with a 95% interval")


def time_spent(axes: Axes, arms: Sequence[ArmResult]) -> None:
    bars: dict[str, Any] = {}
    for row, arm in enumerate(arms):
        left = 0.0
        for level, stage in enumerate(arm.overall.stages):
            name, width = (
                printable(short_name(stage.name)) if level else "target",
                1e3 * stage.seconds / arm.overall.tokens,
            )
            index = list(bars).index(name) if name in bars else len(bars)
            bars[name], left = axes.barh(row, width, 0.7, left=left, color=colour(index)), left + width
    _name_rows(axes, arms)
    axes.set_xlabel("milliseconds a token, reading the prompt included")
    axes.figure.legend(list(bars.values()), list(bars), loc="outside upper center", ncols=3)


def acceptance(axes: Axes, arms: Sequence[ArmResult]) -> None:
    lines = {}
    for index, arm in enumerate(arms):
        if shares := arm.overall.acceptance_by_depth:
            (lines[printable(arm.name)],) = axes.plot(
                range(1, len(shares) + 1), shares, "o-", color=colour(index), ms=4
            )
    axes.set(xlabel="depth in the tree", ylabel="accepted, once reached", ylim=(0, 1.05))
    axes.locator_params("x", integer=True)
    if lines:
        axes.figure.legend(list(lines.values()), list(lines), loc="outside upper center", ncols=3)


def tree(axes: Axes, chunk: Chunk, spell: Callable[[int], str]) -> None:
    accepted, rows, leaves = accepted_path(chunk), dict[Node, int](), 0
    for node in (chunk.tree, *descendants([chunk.tree])):
        rows[node], leaves = leaves, leaves + (not node.children)

    def box(x: int, y: float, text: str, level: int, taken: bool) -> None:
        style = {"boxstyle": "round,pad=0.35", "fc": colour(level) if taken else "white", "ec": colour(level)}
        axes.text(x, y, text, ha="center", va="center", color="white" if taken else "black", bbox=style, fontsize=8)

    for node, y in rows.items():
        x = len(node.path)
        box(x, y, spell(node.token) if node.path else "...", node.origin, node in accepted)
        for child in node.children:
            taken = child in accepted
            axes.plot([x, x + 1], [y, rows[child]], color="black" if taken else "#bbbbbb", lw=2 if taken else 1)
    if len(chunk.token_ids) == len(accepted):  # the target's own token ended the round
        last = accepted[-1]
        beside = rows[last] - (0.7 if last.children else 0)
        axes.plot([len(last.path), len(accepted)], [rows[last], beside], ":", color="black")
        box(len(accepted), beside, spell(chunk.token_ids[-1]), 0, True)
    axes.margins(0.08, 0.2)
    axes.invert_yaxis()
    axes.axis("off")
