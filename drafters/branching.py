"""Gives a scored node its children: by guessing, or under `rejection`, by drawing."""

from abc import ABC, abstractmethod
from collections import defaultdict
from operator import itemgetter

import numpy as np

from cascade.core.distribution import Distribution
from cascade.core.logits import Ids, Scores
from cascade.core.noise import Noise
from cascade.core.stage import Verifier
from cascade.core.tree import Node, Path
from cascade.policies.calibration import Calibration, Features, log_odds
from cascade.policies.guessing import softmax
from cascade.policies.policy import Policy

WIDTH = 128  # a drafter's q holds at most this many tokens; the verifier's p is never cut
GREEDY_WIDTH = 10
SIBLINGS = -1  # labels the noise for a node's later draws


class Calibrations:
    """One for each way of decoding. The features are listed where they are computed."""

    def __init__(self) -> None:
        self.greedy = Calibration([-0.3, 3.8, 0.4, 0.0, 1.0, -0.5])
        self.shared_noise = Calibration([-0.3, 3.8, 0.1, 0.2, 1.0, -0.6])
        self.drawn = Calibration([-1.6, 2.0, 2.4, -0.3])


class Branching(ABC):
    def __init__(self, verifier: Verifier, policy: Policy, calibrations: Calibrations) -> None:
        request = verifier.request
        self.verifier, self.sampling, self.policy, self.proposals = verifier, request.sampling, policy, 0
        guessing = calibrations.shared_noise if self.sampling.temperature else calibrations.greedy
        self.calibration = calibrations.drawn if self.sampling.draws else guessing
        self._vocabulary, self._steered_top = request.vocabulary, request.top
        self._tops: dict[Path, tuple[Ids, Scores]] = {}
        self._q: dict[Path, Distribution] = {}
        self._offers: dict[Path, dict[int, Features]] = defaultdict(dict)

    def q(self, path: Path) -> Distribution:
        """This stage's distribution at a node: its p when it verifies, and the q that it passes up."""
        if path not in self._q:
            self._q[path] = self.sampling.among(*self._top(path))
        return self._q[path]

    def noise(self, path: Path) -> Noise:
        return self.verifier.noise(path)

    @abstractmethod
    def branch(self, node: Node, token: int, below: Node) -> list[Node]:
        """Add the children that the policy admits. `token` is what verifying the tree `below` gave at this node."""

    def commit(self, tokens: Path) -> None:
        self.calibration.learn_along(tokens, self._offers.__getitem__)
        self._tops.clear()
        self._q.clear()
        self._offers.clear()

    def _greedy_width(self) -> int:
        return max(GREEDY_WIDTH, self.policy.width)

    def _top(self, path: Path) -> tuple[Ids, Scores]:
        """The tokens that this stage considers at a node, best first."""
        if path not in self._tops:
            width = min(self.sampling.top_k or WIDTH, WIDTH) if self.sampling.temperature else self._greedy_width()
            logits = self.verifier.cache.logits[path]
            ids, values = self._steered_top(logits, width, path)
            if len(logits) > self._vocabulary:  # this model's head is padded wider than its verifier's
                known = ids < self._vocabulary
                ids, values = (ids[known], values[known]) if known.any() else (np.zeros(1, np.int64), values[:1])
            self._tops[path] = ids, values
        return self._tops[path]


class Guessing(Branching):
    """Ranks tokens as the target will: by logit, plus the target's own noise."""

    def branch(self, node: Node, token: int, below: Node) -> list[Node]:
        probabilities, hints = self._probabilities(node.path), below.hints()
        strongest = max((hint.share for hint in hints.values()), default=0.0)
        offer = self._offers[node.path]
        for candidate in dict.fromkeys([*list(probabilities)[: self.policy.width], *hints]):
            backing = hints[candidate].share if candidate in hints else 0.0
            odds = log_odds(probabilities.get(candidate, 0))
            offer[candidate] = 1, odds, candidate == token, candidate in hints, backing, strongest - backing
        ranked = list(zip(offer, self.calibration.shares(list(offer.values())), strict=True))
        if self.policy.adaptive:
            ranked.sort(key=itemgetter(1), reverse=True)
        self.policy.expanded([share for _, share in ranked[: self.policy.width]])
        for rank, (candidate, share) in enumerate(ranked[: self.policy.width]):
            if not self.policy.admits(node, rank, share):
                node.add(candidate, share, spare=True)
                break
            self.policy.added(node.add(candidate, share), probabilities.get(candidate, 0))
        return node.children

    def _probabilities(self, path: Path) -> dict[int, float]:
        """A softmax over the best few scores, best first. They are in logits, whatever the temperature."""
        if self.sampling.temperature:
            q = self.q(path)
            noisy = self.sampling.temperature * (np.log(q.probabilities) + self.noise(path).gumbel(q.ids))
            order = np.argsort(-noisy)[: self._greedy_width()]
            return softmax(q.ids[order], noisy[order])
        return softmax(*self._top(path))


class Drawing(Branching):
    """Decide to draw, draw, and never un-draw or reorder. So a child's chance rests on q and its rank alone."""

    def noise(self, path: Path) -> Noise:
        """Apart from the verifier's, and new for each proposal."""
        request = self.verifier.request
        return request.seed.fork(request.level, self.proposals, len(path), *path)

    def branch(self, node: Node, token: int, below: Node) -> list[Node]:
        whole = q = self.q(node.path)
        best = np.sort(q.probabilities)[::-1][: self.policy.width].tolist()
        features = [(1, log_odds(p), rank == 0, rank / 2) for rank, p in enumerate(best)]
        shares = self.calibration.shares(features)
        self.policy.expanded(shares)
        offer, admitted = self._offers[node.path], True
        for rank, share in enumerate(shares):
            admitted = admitted and self.policy.admits(node, rank, share)
            if rank and not admitted:
                break
            if rank:
                q = q.without(token)
                token = self.noise(node.path).fork(SIBLINGS, rank).pick(q)
            if admitted:
                offer[token] = features[rank]
                self.policy.added(node.add(token, share, q), whole[token])
        return node.children
