"""The manual's examples run, and its reference is complete."""

import re
from pathlib import Path

import pytest
import yaml

from cascade.config import Config, ModelConfig
from cascade.plugins import drafter_types
from cascade.policies.options import TreeOptions
from cascade.requests.options import SamplingConfig
from drafters.ngram import NgramOptions
from drafters.training.recipe import AnswerOptions, Design, LossOptions, Recipe

PAGES = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=str)
def test_python_examples_run(page):
    scope = {}
    exec("\n".join(blocks(page, "python")), scope)
    assert "llm" in scope


@pytest.mark.parametrize("block", [block for page in PAGES for block in blocks(page, "yaml")])
def test_config_examples_are_valid(block):
    assert drafter_types(Config.parse(yaml.safe_load(block)))


def test_the_recipe_example_is_valid():
    (block,) = blocks(Path("docs/training.md"), "yml")
    assert Recipe.parse(yaml.safe_load(block)).drafter.slots == 6


@pytest.mark.parametrize(
    ("page", "kinds"),
    [
        ("config", (Config, ModelConfig, SamplingConfig, TreeOptions, NgramOptions)),
        ("training", (Recipe, Design, AnswerOptions, LossOptions)),
    ],
)
def test_every_key_is_in_the_reference(page, kinds):
    reference, keys = Path(f"docs/{page}.md").read_text("utf-8"), {key for kind in kinds for key in kind.model_fields}
    assert {key for key in keys if f"`{key}`" not in reference} == set()


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
