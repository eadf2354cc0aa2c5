"""After an edit, a prediction is trusted as far as it has earned."""

import numpy as np

from cascade.core.distribution import Sampling
from cascade.core.draft import Budget, Meter, Request
from cascade.core.noise import Noise
from cascade.core.tree import Node, descendants
from cascade.requests.prediction import Prediction

EXPECTED, EDIT, PRICES = list(range(1000)), 1000, 0.45 * np.arange(200)


def drafted_after(answer, prices=PRICES):
    draft = Prediction(EXPECTED, None).start(Request([0], Sampling(0), Noise(), EDIT + 1, meters=[Meter("target")]))
    draft.commit(tuple(answer), {})
    draft.propose([stem := Node()], Budget(200, prices, 0.0, 0.0))
    return [node.token for node in descendants([stem])]


def test_drafts_resume_at_the_right_place_and_are_longer_after_a_long_match():
    ending = [EDIT, *EXPECTED[301:304]]
    early, late = drafted_after(ending), drafted_after(EXPECTED[:300] + ending)
    assert late == EXPECTED[304 : 304 + len(late)]
    assert len(late) > 10 * len(early) > 0


def test_a_run_of_edits_uses_that_trust_up():
    edited = [EDIT if token % 4 == 0 else token for token in EXPECTED[300:340]]
    assert 0 < len(drafted_after(edited)) <= len(drafted_after(EXPECTED[:300] + edited)) < 8


def test_a_long_match_is_not_drawn_on_by_sizes_that_only_look_cheap():
    measured = 0.95 * np.arange(200)
    hopeful = np.minimum(measured, np.maximum(measured[60], 0.7 * np.arange(200)))
    assert drafted_after(EXPECTED[:300], hopeful) == drafted_after(EXPECTED[:300], measured) != []
