"""Text for a terminal."""

import re

from cascade.results import Stats

# Control characters but tab and newline. A terminal would act on them.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return CONTROLS.sub(lambda control: f"\\x{ord(control[0]):02x}", text)


def closing_line(stats: Stats) -> str:
    stages = [
        f"{stage.name.rstrip('/').rpartition('/')[2]}"
        + (f" ({stage.backend}, {stage.dtype})" if stage.backend else "")
        + f": {stage.passes} passes, {stage.seconds:.2f} s"
        + (f", {stage.note}" if stage.note else "")
        for stage in stats.stages
    ]
    speed = f"{stats.new_tokens} tokens, {stats.tokens_per_second:.1f} tok/s"
    return printable(" | ".join([f"{speed}, {stats.tokens_per_pass:.2f} tokens a target pass", *stages]))
