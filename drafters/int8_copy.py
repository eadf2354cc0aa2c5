"""The `int8_copy` drafter: the target itself, with smaller weights, working in the target's cache.

It is seldom wrong. So the wasted rows of trees go through its cheaper passes, and the target confirms long chains.
"""

from cascade.core.draft import Budget, Draft, Drafter, Request
from cascade.core.schedule import Work
from cascade.core.stage import CopyStage
from cascade.core.tree import Node
from cascade.options import Options
from cascade.plugins import DrafterType
from cascade.policies.calibration import Calibration
from cascade.policies.options import TreeOptions
from cascade.workshop import Workshop
from drafters.transformer import TransformerDraft, TransformerDrafter

RECORD = 50  # hits that it is credited with from the start
STEP_ROWS, WORTHWHILE = 3, 0.36  # a pass with this many rows for each request may take this part of the target's


class CopyOptions(Options):
    tree: TreeOptions = TreeOptions()


class CopyDrafter(TransformerDrafter):
    borrows_cache = True

    def __init__(self, stage: CopyStage, tree: TreeOptions) -> None:
        super().__init__("int8_copy", stage, tree)
        self.calibrations.greedy = Calibration([-3.5, 3.0, 8.0, 0.0, 0.0, 0.0], RECORD)
        self.calibrations.shared_noise = Calibration([-3.5, 3.0, 7.5, 0.0, 0.0, 0.0], RECORD)
        self.calibrations.drawn = Calibration([-4.0, 0.5, 8.0, -0.3], RECORD)

    def start(self, request: Request) -> Draft:
        return CopyDraft(self, request)


class CopyDraft(TransformerDraft):
    def _grow(self, stems: list[Node], budget: Budget) -> Work[bool]:
        """In a batch, rows rather than weights soon set the cost of a pass, and the copy's rows are little cheaper."""
        if budget.crowded:
            own = self.stage.costs.curve(self.request.crowd.size)[STEP_ROWS]
            if own * budget.second > WORTHWHILE * (budget.base + budget.prices[STEP_ROWS - 1]):
                return False
        return (yield from super()._grow(stems, budget))

    def _pick(self, leaves: dict[Node, Node | None]) -> list[Node]:
        """The policy weighs one level against its cost. Here a step gains several, each worth as much as the first."""
        seconds, pace = self.verifier.seconds(), self.stage.pace.rate() / self.request.crowd.size
        shared = max(seconds[1] - 1 / pace, 0) if pace else 0
        return self.policy.pick(list(leaves), seconds - shared, self.cache.unread)

    def _floor(self, leaf: Node) -> float:
        """However unlikely a node from below was, it is all but sure once the copy accepts it."""
        return 0.0


def build(options: CopyOptions, below: Drafter | None, workshop: Workshop) -> Drafter:
    return CopyDrafter(CopyStage(workshop.load_copy(), below), options.tree)


TYPE = DrafterType(build, CopyOptions, verifies=True)
