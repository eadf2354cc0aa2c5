import pytest

from cascade import Cascade


@pytest.fixture(scope="package")
def engines(tiny):
    """Plain decoding, then cascades whose drafter is perfect, nearly right and useless."""

    def drafting(error):
        chain = {"type": "transformer", "model": tiny(error=error), "dtype": "float32", "tree": {"policy": "tree"}}
        return [chain, "ngram"]

    return [Cascade.from_config({"target": tiny(), "drafters": d}) for d in ([], *map(drafting, (0.0, 0.05, 9.0)))]
