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
# Long pages match nearly every search, and would hide the guides.
SEARCH_BOOSTS = {"api.md": 0.5, "changelog.md": 0.1, "commands.md": 0.2, "development.md": 0.2}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, path in OUTSIDE.items():
        files.append(File.generated(config, name, content=path.read_text()))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    name = page.file.src_uri
    page.meta["search"] = {"boost": SEARCH_BOOSTS.get(name, 1)}
    folder = OUTSIDE.get(name, DOCS / name).parent
    pieces = CODE.split(markdown)
    pieces[::2] = [LINK.sub(lambda link: site_link(link, folder), text) for text in pieces[::2]]
    markdown = "".join(pieces)
    if name == "commands.md":
        markdown += "".join(help_sections(main, "sparsewire", None))
    return markdown


def site_link(link: re.Match[str], folder: Path) -> str:
    """Links are written for the repository. The site lacks the source, so those lead to GitHub."""
    image, text, target, anchor = link.groups("")
    path = (folder / target).resolve()
    pages = {source: name for name, source in OUTSIDE.items()}
    if path in pages or path.is_relative_to(DOCS):
        return f"{image}[{text}]({pages.get(path) or path.relative_to(DOCS)}{anchor})"
    if not path.exists():
        return link[0]  # for MkDocs to report
    relative = path.relative_to(DOCS.parent)
    if repository := os.environ.get("GITHUB_REPOSITORY"):
        commit = f"{os.environ['GITHUB_SERVER_URL']}/{repository}/tree/{os.environ['GITHUB_SHA']}"
        return f"[{text}]({commit}/{relative})"
    return f"{text} (`{relative}`)" if path.is_file() else text


def help_sections(command: click.Command, name: str, parent: click.Context | None) -> Iterator[str]:
    context = command.context_class(
        command, parent, info_name=name, terminal_width=80, **command.context_settings
    )
    level = "##" if context.command_path.count(" ") < 2 else "###"
    yield f"\n{level} {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from help_sections(command.get_command(context, child), child, context)
