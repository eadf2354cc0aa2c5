"""The `transformer` drafter: a stage that grows a tree, and verifies the drafter below to grow it faster."""

from collections.abc import Mapping

from cascade.config import ModelConfig
from cascade.core.draft import Budget, Draft, Drafter, Request
from cascade.core.logits import Logits
from cascade.core.schedule import Work
from cascade.core.stage import Stage, Verifier
from cascade.core.tree import Node, Path, descendants
from cascade.plugins import DrafterType
from cascade.policies.options import TreeOptions
from cascade.workshop import Workshop
from drafters.branching import Calibrations, Drawing, Guessing

TOO_COSTLY = 0.7  # of the verifier's pass


class TransformerOptions(ModelConfig):
    tree: TreeOptions = TreeOptions()


class TransformerDrafter(Drafter):
    def __init__(self, name: str, stage: Stage, tree: TreeOptions) -> None:
        self.name, self.stage = name, stage
        self.policies, self.calibrations = tree.policies(), Calibrations()

    def start(self, request: Request) -> Draft:
        return TransformerDraft(self, request)

    def forget(self) -> None:
        self.stage.forget()


class TransformerDraft(Draft):
    def __init__(self, drafter: TransformerDrafter, request: Request) -> None:
        self.stage, self.request, self.policy = drafter.stage, request, drafter.policies()
        branching = Drawing if request.sampling.draws else Guessing
        self.verifier = Verifier(self.stage, request)
        self.branching = branching(self.verifier, self.policy, drafter.calibrations)
        self.cache = self.verifier.cache
        self._declined = 0
        self._off = ""  # why this stage only passes on what the one below proposes

    def read_prompt(self, budget: Budget, pass_seconds: float) -> Work[None]:
        costs = self.stage.costs
        if self.policy.adaptive and costs.single() > TOO_COSTLY * pass_seconds > 0:
            self._off = "off: its pass takes nearly as long as its verifier's"
            costs.discount(0.98)  # so that one unlucky measurement is not final
        elif self._room() > 0 and not self.policy.declines(budget) and (self.cache.unread > 1 or not costs.single()):
            yield from self.verifier.score([Node()])
        yield from self.verifier.read_prompt_below()

    def propose(self, stems: list[Node], budget: Budget) -> Work[None]:
        self.branching.proposals += 1
        if self._room() <= 0:
            self._off = "off: the text has outgrown its context"
        self.resting = self.policy.declines(budget)
        if self._off or self.resting or not (yield from self._grow(stems, budget)):
            self._declined += 1
            self.request.meter.note = (
                self._off or f"backed off in {self._declined} rounds, where no pass would have paid"
            )
            yield from self.verifier.ask(stems, budget)
            self.resting &= self.verifier.draft is None or self.verifier.draft.resting

    def commit(self, tokens: Path, scored: Mapping[Path, Logits]) -> None:
        self.branching.commit(tokens)
        self.policy.commit(tokens)
        self.verifier.commit(tokens, scored)

    def close(self) -> None:
        self.verifier.close()

    def _grow(self, stems: list[Node], budget: Budget) -> Work[bool]:
        """Expand leaves for as long as the policy buys passes. Returns False if it left the stems bare."""
        self.policy.begin(stems, budget.within(self._room()), self.request.sampling.draws)
        leaves: dict[Node, Node | None] = {}  # each with the same node in the tree from below, if it is there
        hints = {stem: Node(stem.path) for stem in stems if self.policy.adaptive and stem.path in self.cache.logits}
        if hints and not self.request.sampling.draws:  # these need no pass, but the level below still has its say
            yield from self._ask_below(list(hints.values()), list(hints))
        for stem in stems:
            self._settle(stem, hints.get(stem), leaves)
        while picked := self.policy.pick(list(leaves), self.verifier.seconds(), self.cache.unread):
            below = [Node(leaf.path, leaf.chance / picked[0].chance if picked[0].chance else 1) for leaf in picked]
            yield from self._ask_below(below, picked)
            if len(picked) == 1 and self.policy.trusts(below[0]):
                leaves[picked[0]] = below[0]
                break
            yield from self.verifier.score(below)
            advances = [self._follow(leaf, proposed, leaves) for leaf, proposed in zip(picked, below, strict=True)]
            self.verifier.advanced(advances[0])
        if self.policy.adaptive:
            for leaf, hint in leaves.items():
                self._adopt(leaf, hint)
        self.policy.finish()
        return any(stem.children or stem.spare or stem.path in self.cache.logits for stem in stems)

    def _ask_below(self, stems: list[Node], picked: list[Node]) -> Work[None]:
        if self.verifier.draft:
            depth = max(len(leaf.path) + self.policy.reach(leaf) for leaf in picked) - 1
            rows = len(picked) + max(self.cache.unread - 1, 0)
            yield from self.verifier.ask(stems, self.verifier.budget(rows, depth, self.policy.floor(picked[0])))

    def _follow(self, leaf: Node, proposed: Node, leaves: dict[Node, Node | None]) -> int:
        """Verify the tree from below, and branch at each node of the accepted path. Returns the levels gained."""
        leaves.pop(leaf, None)
        node, levels = leaf, 0
        for token, accepted in self.verifier.verify(proposed, self.branching.q, self.branching.noise):
            levels += 1
            children, hints = self.branching.branch(node, token, proposed), proposed.hints()
            onward = next((child for child in children if accepted and child.token == token), None)
            for child in children:
                child.origin = hints[child.token].origin if child.token in hints else 0
                if child is not onward or self.policy.reach(child) <= 0:
                    self._settle(child, hints.get(child.token), leaves)
            if not (onward and accepted and self.policy.reach(onward) > 0):
                break
            node, proposed = onward, accepted
        return levels

    def _settle(self, node: Node, hint: Node | None, leaves: dict[Node, Node | None]) -> None:
        """Make a node a leaf, or expand it for nothing if some pass has already scored it."""
        if self.policy.reach(node) <= 0:
            return
        if node.path not in self.cache.logits:
            leaves[node] = hint
        elif hint and not self.request.sampling.draws:
            for each in (hint, *descendants([hint])):
                each.demote(lambda child: child.path not in self.cache.logits)
            self._follow(node, hint, leaves)
        else:  # draws below a node that verification did not accept are not known to follow their q
            self._follow(node, Node(node.path), leaves)

    def _adopt(self, leaf: Node, hint: Node | None) -> None:
        """Hang the guesses from below that no pass has checked under a leaf, so that a long match goes straight up."""
        for rank, guess in enumerate(hint.hints().values() if hint and self.policy.reach(leaf) > 0 else ()):
            if self.policy.admits(leaf, rank, guess.share):
                child = leaf.add(guess.token, guess.share)
                child.origin = guess.origin
                self._adopt(child, guess)

    def _room(self) -> int:
        """The longest path that this model's context lets it propose."""
        return self.stage.model.info.context - len(self.cache.text) + 1


def build(options: TransformerOptions, below: Drafter | None, workshop: Workshop) -> Drafter:
    return TransformerDrafter(options.model, Stage(workshop.load_drafter(options), below), options.tree)


TYPE = DrafterType(build, TransformerOptions, verifies=True)
