"""From a recipe to a drafter: prompts, the target's answers, and steps."""

import hashlib
import json
import os
import random
import shutil
import sys
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from statistics import fmean

import torch

from cascade.backends.reference import within_memory
from cascade.config import ConfigSource
from cascade.errors import CascadeError
from cascade.loading import choose_device
from cascade.models.architectures import context_of, read_ends
from cascade.progress import progress_bar
from cascade.requests.options import SamplingConfig, model_defaults, resolve
from cascade.requests.prompts import Prompter
from cascade.workshop import Workshop
from drafters.fitted import Ends, Fit, fingerprint
from drafters.training.answers import SHARD, Answers, Author
from drafters.training.history import Examination
from drafters.training.learner import Learner
from drafters.training.prompts import choose_prompts
from drafters.training.recipe import Recipe, read_recipe
from drafters.training.run import Run, claim, make_folder
from drafters.training.students import STUDENTS, Student

LOSS_POINTS, SAMPLE = 200, 16
SHARD_BYTES = 2 << 30  # of states; a shard is held in memory while it is written


def train(recipe: ConfigSource | Recipe, out: str | os.PathLike[str], *, progress: bool = False) -> list[Examination]:
    """Write a drafter to the folder `out`, or carry on with one that was stopped. Returns its held-out figures."""
    (parsed, folder), out = read_recipe(recipe), Path(out).expanduser()
    workshop = Workshop(parsed.target.model, folder, None, progress)
    target, prompter = workshop.target, Prompter(workshop.target)
    device = choose_device(parsed.target.model_copy(update={"device": parsed.device}), target)
    student = STUDENTS[parsed.drafter.type](parsed.drafter, workshop)
    sampling = resolve(model_defaults(target.generation), parsed.answers.sampling)
    prompts = choose_prompts(parsed.answers, folder, prompter, repeat=sampling.temperature > 0)
    if (longest := max(map(len, prompts)) + sampling.max_new_tokens) > context_of(student.config) < prompter.context:
        raise CascadeError(
            f"an answer may reach {longest} tokens, but the drafter's context is {context_of(student.config)}"
        )
    table, head = read_ends(student.target, target.tensors())
    # Only what is given counts, so that a run survives a release with more keys, and a move to another device.
    settings = parsed.model_dump(mode="json", exclude_unset=True, exclude={"device": True, "answers": {"folder"}})
    mark = fingerprint(target)
    with claim(out), within_memory("training"):
        run = Run(out, settings, hashlib.sha256(json.dumps([settings, mark, prompts]).encode()).hexdigest())
        if not run.finished:
            shelf = folder / parsed.answers.folder.expanduser() if parsed.answers.folder else out / "answers"
            answers = _answers(parsed, workshop, student, sampling, prompts, shelf, mark)
            held_out, usable = _split(answers, parsed.answers.held_out)
            limit = parsed.drafter.vocabulary if parsed.drafter.vocabulary < len(head) else 0
            ids = tuple(answers.counts.sort(descending=True, stable=True).indices[:limit].tolist())
            sample = [answers.read(index) for index in usable[:SAMPLE]]
            learner = Learner(parsed, student, Ends(table, head, ids or range(len(head))), sample, device)
            _fit(learner, run, answers, held_out, usable, progress)
            fit = Fit(version=1, target=parsed.target.model, fingerprint=mark, vocabulary=ids)
            run.finish(learner.tensors(), student.files(fit))
    return run.examinations


def _answers(
    recipe: Recipe,
    workshop: Workshop,
    student: Student,
    sampling: SamplingConfig,
    prompts: Sequence[list[int]],
    shelf: Path,
    mark: str,
) -> Answers:
    """The target's hidden states are stored with its answers if they fit, and else worked out again at each step."""
    target = workshop.load(recipe.target, "target", student.taps)
    answers = Answers(
        shelf, target, student.taps, f"{mark} {target.info.dtype} {sampling.model_dump_json(exclude_defaults=True)}"
    )
    make_folder(shelf)
    tokens = sum(min(len(prompt) + sampling.max_new_tokens, target.info.context) for prompt in prompts)
    size = 2 * tokens * len(student.taps) * student.target.hidden_size
    fits = size < shutil.disk_usage(shelf).free / 2 and size * min(SHARD / len(prompts), 1) < SHARD_BYTES
    author = Author(target, student.taps * fits, Prompter(workshop.target), sampling, recipe.answers.batch)
    answers.write(author, prompts, recipe.answers.held_out, workshop.progress)
    return answers


def _split(answers: Answers, held_out: int) -> tuple[list[int], list[int]]:
    """An answer of one token has nothing to guess."""
    usable = [index for index, length in enumerate(answers.lengths) if length > 1]
    parts = [index for index in usable if index < held_out], [index for index in usable if index >= held_out]
    if not all(parts):
        raise CascadeError("the target ends its answers at once; try other prompts, or answers.sampling.min_new_tokens")
    return parts


def _fit(learner: Learner, run: Run, answers: Answers, held_out: list[int], usable: list[int], progress: bool) -> None:
    """Each step's randomness depends on the seed and its number alone, so a resumed run takes the same steps."""
    recipe = learner.recipe

    def examine() -> None:
        losses, passes = zip(*(learner.examine(answers.read(index)) for index in held_out), strict=True)
        found = Examination(run.step, fmean(losses), sum(answers.lengths[index] for index in held_out) / sum(passes))
        run.examinations.append(found)
        run.publish()
        if progress:
            figures = f"held-out loss {found.loss:.3f}, {found.tokens_per_pass:.3f} tokens a target pass"
            print(f"step {run.step}: {figures}", file=sys.stderr)

    learner.restore(run.state()) if run.step else examine()
    order, recent = islice(_epochs(usable, recipe.seed), run.step * recipe.batch, None), []
    with progress_bar("Training", recipe.steps - run.step, progress) as advance:
        while run.step < recipe.steps:
            generator = torch.Generator().manual_seed(random.Random(f"{recipe.seed} {run.step}").getrandbits(63))
            recent.append(learner.step(run.step, [answers.read(i) for i in islice(order, recipe.batch)], generator))
            run.step += 1
            if _crosses(run.step, recipe.steps, LOSS_POINTS):
                run.losses.append((run.step, fmean(recent)))
                recent.clear()
            if _crosses(run.step, recipe.steps, recipe.examinations):
                examine()
            if run.save_is_due:
                run.save(learner.state())
            advance(1)


def _epochs(indices: list[int], seed: int) -> Iterator[int]:
    for epoch in count():
        yield from random.Random(f"{seed} epoch {epoch}").sample(indices, len(indices))


def _crosses(step: int, steps: int, parts: int) -> bool:
    return step * parts // steps > (step - 1) * parts // steps
