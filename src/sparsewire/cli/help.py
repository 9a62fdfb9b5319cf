"""Help pages: options under headings, and examples that can be pasted into a shell."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

Function = TypeVar("Function", bound=Callable[..., Any])


def section(heading: str, *options: Callable[[Any], Any]) -> Callable[[Function], Function]:
    """One decorator for several, whose options --help lists in this order under `heading`."""

    def decorate(function: Any) -> Any:
        before = len(getattr(function, "__click_params__", ()))
        for option in reversed(options):
            function = option(function)
        for parameter in function.__click_params__[before:]:
            vars(parameter).setdefault("heading", heading)
        return function

    return decorate


class Command(click.Command):
    """`examples` maps what each one does to its command line. The tests run them all."""

    def __init__(self, *given: Any, examples: Mapping[str, str] | None = None, **more: Any) -> None:
        super().__init__(*given, **more)
        self.examples = examples or {}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.examples:
            with formatter.section("Examples"):
                _write_examples(self.examples, formatter)
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(vars(parameter).get("heading", ""), []).append(record)
        others = sections.pop("", [])
        sections["Other options" if sections else "Options"] = others
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=26)


def _write_examples(examples: Mapping[str, str], formatter: click.HelpFormatter) -> None:
    indent = " " * formatter.current_indent
    for number, (purpose, line) in enumerate(examples.items()):
        # A flag and its value stay on one line.
        glued = re.sub(r"(--\S+) (?!-)", "\\1\0", line)
        lines = textwrap.wrap(
            glued,
            formatter.width - 2,
            initial_indent=indent,
            subsequent_indent=indent + "    ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        if number:
            formatter.write_paragraph()
        formatter.write(f"{indent}# {purpose}\n")
        formatter.write(" \\\n".join(lines).replace("\0", " ") + "\n")
