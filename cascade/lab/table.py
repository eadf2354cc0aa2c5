"""A comparison's figures as rows of text, for the terminal and the report."""

from cascade.lab.figures import Figures
from cascade.results import short_name

COLUMNS = ("tok/s", "speed-up", "first token", "tokens a pass", "GB a token", "memory", "same text")


def cells(values: Figures) -> list[str]:
    (slow, fast), (low, high) = values.tokens_per_second_interval, values.speedup_interval
    return [
        f"{values.tokens_per_second:.1f} ({slow:.1f}-{fast:.1f})",
        f"{values.speedup:.2f}x ({low:.2f}-{high:.2f})",
        f"{values.first_token_seconds:.2f} s",
        f"{values.tokens_per_pass:.2f}",
        f"{values.weight_bytes_per_token / 1e9:.2f}",
        f"{values.peak_memory_bytes / 1e9:.2f} GB",
        "n/a" if values.same_text is None else f"{values.same_text}/{values.prompts}",
    ]


def details(values: Figures) -> list[str]:
    """Acceptance by depth, and passes and seconds by stage."""
    stages = (
        f"{short_name(stage.name)} {stage.passes} in {stage.seconds:.2f} s" + (f" ({stage.note})" if stage.note else "")
        for stage in values.stages
    )
    return [" ".join(f"{share:.0%}" for share in values.acceptance_by_depth[:6]), ", ".join(stages)]


PARTS = (COLUMNS, cells), (("accepted by depth", "passes by stage"), details)
