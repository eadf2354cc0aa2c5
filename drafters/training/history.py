"""How a run has gone so far, and its plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from cascade.safety import replacing


@dataclass(frozen=True)
class Examination:
    """On the held-out answers."""

    step: int
    loss: float
    tokens_per_pass: float  # with a chain of the drafter's first choices


def draw_history(path: Path, losses: Sequence[tuple[int, float]], examinations: Sequence[Examination]) -> None:
    figure, steps = Figure((9, 3.2), layout="constrained"), [entry.step for entry in examinations]
    loss, length = figure.subplots(1, 2)
    loss.plot([step for step, _ in losses], [value for _, value in losses], label="training")
    loss.plot(steps, [entry.loss for entry in examinations], "o-", label="held out")
    loss.set(xlabel="step", ylabel="loss")
    if len(examinations) > 1:  # the loss of random weights would flatten the rest
        later = [value for _, value in losses[len(losses) // 20 :]]
        later += [entry.loss for entry in examinations[1:]]
        margin = 0.1 * (max(later) - min(later)) + 0.01
        loss.set_ylim(min(later) - margin, max(later) + margin)
    loss.legend(frameon=False)
    length.plot(steps, [entry.tokens_per_pass for entry in examinations], "o-", color="C1")
    length.set(xlabel="step", ylabel="held-out tokens a target pass")
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=120)
