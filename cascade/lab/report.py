"""The HTML report."""

from functools import partial
from importlib import resources

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from cascade.core.tree import descendants
from cascade.lab import charts, table
from cascade.lab.compare import OVERALL, Comparison
from cascade.lab.figures import accepted_path
from cascade.requests.text import spans
from cascade.results import Chunk, short_name
from cascade.safety import printable

READABLE_NODES, READABLE_DEPTH = 24, 7


def render(comparison: Comparison) -> str:
    arms = comparison.arms
    shown = max(reversed(arms), key=lambda arm: len(arm.overall.stages))
    index = max(range(len(shown.trials)), key=lambda i: _variety(shown.trials[i].output.origins))
    trial, prompt = shown.trials[index], comparison.prompts[index].prompt
    chunk = max((chunk for trial in shown.trials for chunk in trial.chunks), key=_interest)
    height = 1.3 + 0.3 * len(arms)

    def spell(token: int) -> str:
        return printable(shown.tokenizer.decode([token])).replace("\n", "\\n").replace(" ", "\u00b7")[:12]

    drawings = {
        "Speed-up": partial(charts.speedups, arms=arms),
        "Where the time went": partial(charts.time_spent, arms=arms),
        "Acceptance by depth": partial(charts.acceptance, arms=arms),
        "One round's tree": partial(charts.tree, chunk=chunk, spell=spell),
    }
    categories = list(arms[0].categories) if len(arms[0].categories) > 1 else []
    tables = {
        category: [(arm.name, arm.categories.get(category, arm.overall)) for arm in arms]
        for category in (OVERALL, *categories)
    }
    environment = Environment(autoescape=True, undefined=StrictUndefined, finalize=_as_text)
    template = environment.from_string((resources.files("cascade.lab") / "report.html").read_text("utf-8"))
    return template.render(
        comparison=comparison,
        # matplotlib has escaped all the text inside.
        charts={title: Markup(charts.svg(draw, 5.6, height)) for title, draw in drawings.items()},
        parts=table.PARTS,
        tables=tables,
        shown=shown.name,
        prompt=prompt if isinstance(prompt, str) else str(prompt[-1].get("content")),
        spans=[span for c in trial.chunks for span in spans(shown.tokenizer, c.text, c.token_ids, c.origins)],
        stages=[short_name(stage.name) for stage in shown.overall.stages],
        colour=charts.colour,
    )


def _as_text(value: object) -> object:
    return printable(value) if type(value) is str else value


def _variety(origins: list[int]) -> tuple[int, int]:
    return len(set(origins)), min(map(origins.count, set(origins)))


def _interest(chunk: Chunk) -> tuple[bool, int, int]:
    """A round that fits the page, and shows several stages and a choice of branches."""
    nodes = list(descendants([chunk.tree]))
    fits = (
        not chunk.finish_reason
        and len(nodes) <= READABLE_NODES
        and all(len(node.path) <= READABLE_DEPTH for node in nodes)
    )
    leaves = sum(not node.children for node in nodes)
    return fits, len({node.origin for node in nodes}), min(leaves, 4) * min(len(accepted_path(chunk)), 4)
