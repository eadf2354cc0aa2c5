"""The command line of a benchmark that has several parts."""

import argparse
from collections.abc import Callable


def parser_for(description: str | None, *parts: Callable[..., None]) -> argparse.ArgumentParser:
    """Its `part` argument names one of the functions, and its `config` is a preset or a path."""
    by_name = {part.__name__: part for part in parts}
    listing = "\n".join(f"{name:15}{part.__doc__}" for name, part in by_name.items())
    parser = argparse.ArgumentParser(
        description=description, epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=by_name)
    parser.add_argument("config", nargs="?", default="chat")
    parser.set_defaults(parts=by_name)
    return parser
