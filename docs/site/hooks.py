"""MkDocs hooks: the pages that are made from the README, the changelog and the command's help."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import click
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from sparsewire.cli import main

DOCS = Path(__file__).resolve().parents[1]
OUTSIDE = {"index.md": DOCS.parent / "README.md", "changelog.md": DOCS.parent / "CHANGELOG.md"}
LINK = re.compile(r"(!?)\[([^\]]+)\]\((?!https?:|#)([\w./-]+)(#[\w-]+)?\)")
CODE = re.compile(r"(```.*?```)", re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, path in OUTSIDE.items():
        files.append(File.generated(config, name, content=path.read_text()))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    name = page.file.src_uri
    folder = OUTSIDE.get(name, DOCS / name).parent
    pieces = CODE.split(markdown)
    pieces[::2] = [LINK.sub(lambda link: site_link(link, folder), text) for text in pieces[::2]]
    markdown = "".join(pieces)
    if name == "commands.md":
        markdown += "".join(help_sections(main, "sparsewire", None))
    return markdown


def site_link(link: re.Match[str], folder: Path) -> str:
    """Links are written for the repository. One to a file that the site lacks becomes its path."""
    image, text, target, anchor = link.groups("")
    path = (folder / target).resolve()
    pages = {source: name for name, source in OUTSIDE.items()}
    if path in pages or path.is_relative_to(DOCS):
        return f"{image}[{text}]({pages.get(path) or path.relative_to(DOCS)}{anchor})"
    if not path.exists():
        return link[0]  # for MkDocs to report
    shown = os.path.relpath(path, DOCS.parent).removeprefix("src/sparsewire/")
    return f"{text} (`{shown}`)"


def help_sections(command: click.Command, name: str, parent: click.Context | None) -> Iterator[str]:
    context = command.context_class(
        command, parent, info_name=name, terminal_width=80, **command.context_settings
    )
    level = "##" if context.command_path.count(" ") < 2 else "###"
    yield f"\n{level} {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from help_sections(command.get_command(context, child), child, context)
