"""The `int8_copy` drafter: the target itself, with smaller weights, working in the target's cache.

It is seldom wrong. So the wasted rows of trees go through its cheaper passes, and the target confirms long chains.
"""

from functools import partial

from cascade.core.draft import Budget, Draft, Drafter, Request
from cascade.core.schedule import Work
from cascade.core.stage import CopyStage
from cascade.core.tree import Node
from cascade.plugins import DrafterType
from cascade.policies.auto import Experience
from cascade.policies.calibration import Calibration
from cascade.policies.chaining import Chaining
from cascade.policies.options import DrafterOptions, TreeOptions
from cascade.workshop import Workshop
from drafters.transformer import TransformerDraft, TransformerDrafter

RECORD = 50  # hits that it is credited with from the start
STEP_ROWS, CHAIN_ROWS = 4, 16  # in a usual pass of the copy, and in the target's pass over its chain
FULL_STRIDE = 5.0  # tokens: about as many as the copy has free rows
DISCOUNT = 0.995  # of its costs in each round that it sits out, so that an unlucky measurement is not final


class CopyDrafter(TransformerDrafter):
    borrows_cache = True

    def __init__(self, stage: CopyStage, tree: TreeOptions) -> None:
        super().__init__("int8_copy", stage, tree)
        if tree.policy == "auto":
            self.policies = partial(Chaining, Experience(), stage.pace)
        self.calibrations.greedy = Calibration([-3.5, 3.0, 8.0, 0.0, 0.0, 0.0], RECORD)
        self.calibrations.shared_noise = Calibration([-3.5, 3.0, 7.5, 0.0, 0.0, 0.0], RECORD)
        self.calibrations.drawn = Calibration([-4.0, 0.5, 8.0, -0.3], RECORD)

    def start(self, request: Request) -> Draft:
        return CopyDraft(self, request)


class CopyDraft(TransformerDraft):
    def _grow(self, stems: list[Node], budget: Budget) -> Work[bool]:
        if self.policy.adaptive and not self._pays(budget):
            self.stage.costs.discount(DISCOUNT)
            return False
        return (yield from super()._grow(stems, budget))

    def _pays(self, budget: Budget) -> bool:
        """Whether a token costs less through a step here and a row of the target, than through the target's own trees.

        It does not if the drafters below are so good, or the batch so large, that they fill the target's free rows.
        """
        step = budget.second * self.stage.costs.curve(self.request.crowd.size)[STEP_ROWS]
        tree, chain = budget.base + budget.prices[[STEP_ROWS - 1, CHAIN_ROWS - 1]]
        # The target's own trees are wider, so they gain more than a step: far more, once steps gain all that they can.
        stride = self.stage.pace.stride()
        wider = min(1.3 + (stride / FULL_STRIDE) ** 4, 2)
        return bool(step + stride * chain / CHAIN_ROWS <= tree / wider)


def build(options: DrafterOptions, below: Drafter | None, workshop: Workshop) -> Drafter:
    return CopyDrafter(CopyStage(workshop.load_copy(), below), options.tree)


TYPE = DrafterType(build, DrafterOptions, verifies=True)
