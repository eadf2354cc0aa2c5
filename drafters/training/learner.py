"""A student's weights and optimiser: one step on a batch, and the marks for held-out answers."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from cascade.errors import CascadeError
from cascade.models.tensors import HeldTensors
from drafters.fitted import Ends
from drafters.training import losses
from drafters.training.answers import Answer
from drafters.training.losses import Marks
from drafters.training.packing import Lender, PackedOps
from drafters.training.recipe import Recipe
from drafters.training.students import Student, Weights

WARM_UP, DECAY, BETAS, CLIP = 0.05, 0.1, (0.9, 0.95), 1.0
MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Learner:
    def __init__(
        self, recipe: Recipe, student: Student, ends: Ends, sample: Sequence[Answer], device: torch.device
    ) -> None:
        """`ends` has the target's whole head, and the ids that the student may guess."""
        self.recipe, self.student, self.device = recipe, student, device
        trained, left = student.start(sample, torch.Generator().manual_seed(recipe.seed))
        self._types = {name: weight.dtype for name, weight in (trained | left).items()}
        self.trained = {name: w.to(device, torch.float32, copy=True).requires_grad_() for name, w in trained.items()}
        self._left = {name: weight.to(device, torch.float32) for name, weight in left.items()}
        self._table, self._head = (end.to(device, torch.float32) for end in ends[:2])
        self._ids = torch.tensor(ends.ids, device=device)
        matrices, vectors = ([w for w in self.trained.values() if (w.ndim > 1) == kind] for kind in (True, False))
        groups = [{"params": matrices, "weight_decay": DECAY}, {"params": vectors, "weight_decay": 0}]
        self._optimiser = torch.optim.AdamW(groups, betas=BETAS, fused=True)

    def step(self, number: int, answers: Sequence[Answer], generator: torch.Generator) -> float:
        """The learning rate rises over the first steps, and then falls evenly to zero."""
        recipe, done = self.recipe, (number + 0.5) / self.recipe.steps
        for group in self._optimiser.param_groups:
            peak = recipe.learning_rate or self.student.learning_rate
            group["lr"] = peak * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        chosen = [torch.randperm(answer.blocks, generator=generator)[: recipe.anchors] for answer in answers]
        loss = losses.total(self._marks(answers, chosen), recipe.loss)
        self._optimiser.zero_grad()
        loss.backward()
        if not math.isfinite(torch.nn.utils.clip_grad_norm_(self.trained.values(), CLIP)):
            raise CascadeError(f"training diverged at step {number + 1}; lower learning_rate")
        self._optimiser.step()
        return loss.item()

    @torch.no_grad()
    def examine(self, answer: Answer) -> tuple[float, int]:
        """The loss over all of an answer's blocks, and the target's passes with a chain of the student's guesses."""
        size = answer.blocks if self.student.packs_every_block else self.recipe.batch * self.recipe.anchors
        parts = torch.arange(answer.blocks).split(size)
        marks = Marks(*map(torch.cat, zip(*(self._marks([answer], [part]) for part in parts), strict=True)))
        return losses.total(marks, self.recipe.loss).item(), losses.passes(marks)

    def tensors(self) -> Weights:
        """The finished drafter's."""
        return {name: w.to(self._types[name]) for name, w in self.student.tensors(self.trained | self._left).items()}

    def state(self) -> Weights:
        moments = self._optimiser.state
        return self.trained | {f"{key}:{name}": x for name, w in self.trained.items() for key, x in moments[w].items()}

    @torch.no_grad()
    def restore(self, state: Weights) -> None:
        for name, weight in self.trained.items():
            weight.copy_(state[name])
            found = {key: state[f"{key}:{name}"] for key in MOMENTS if f"{key}:{name}" in state}
            self._optimiser.state[weight] = {key: x.to(self.device, copy=True) for key, x in found.items()}

    def _marks(self, answers: Sequence[Answer], chosen: Sequence[Tensor]) -> Marks:
        packs, written, blocks, live, first = [], [], [], [], 0
        for answer, indices in zip((answer.to(self.device) for answer in answers), chosen, strict=True):
            pack, places, rows = self.student.pack(answer, answer.start + indices.to(self.device))
            inside = (places - answer.start).clamp(max=answer.blocks)
            packs.append(pack)
            written.append((answer.tokens[answer.start + inside], answer.candidates[inside], answer.chances[inside]))
            blocks.append(first + rows.clamp(max=len(places) - 1))
            live.append((rows < len(places)) & (places[blocks[-1] - first] < len(answer.tokens)))
            first += len(places)
        labels, candidates, chances = map(torch.cat, zip(*written, strict=True))
        ends, column = self._ends(labels)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.device.type == "cuda"):
            tensors = HeldTensors("the drafter", self.student.tensors(self.trained | self._left))
            network = self.student.read(tensors, ends, Lender(self.device))
            logits = network.forward(PackedOps(network.shape, packs)).float()
        places = column[torch.cat([labels[:, None], candidates], 1)].clamp(max=logits.shape[1] - 1)
        log_q = logits.log_softmax(1).gather(1, places.clamp(min=0))
        chances = chances * (places[:, 1:] >= 0)
        soft = (chances * log_q[:, 1:]).sum(1) / chances.sum(1).clamp(min=1e-6)
        cross_entropy = -torch.lerp(log_q[:, 0], soft, self.recipe.loss.soft)
        right, rows = logits[:, : len(self._ids)].argmax(1) == places[:, 0], torch.cat(blocks)
        return Marks(cross_entropy[rows], log_q[rows, 0], right[rows], torch.cat(live))

    def _ends(self, labels: Tensor) -> tuple[Ends, Tensor]:
        """A head for the student's own tokens and then these, and each token's column in it, or -1."""
        whole = len(self._ids) == len(self._head)
        ids = self._ids if whole else torch.cat([self._ids, labels[~torch.isin(labels, self._ids)].unique()])
        column = torch.full((len(self._head),), -1, device=self.device)
        column[ids] = torch.arange(len(ids), device=self.device)
        return Ends(self._table, self._head if whole else self._head[ids], ()), column
