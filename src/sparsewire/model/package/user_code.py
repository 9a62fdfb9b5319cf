"""What the user's Python files and requirements say, read without running them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from sparsewire.errors import ModelError, UsageError
from sparsewire.formats.encoding import decode_text

CODE = "code"  # the folder of the user's files, within a model's
SCRIPT = "inference.py"
HOOKS = ("model_fn", "input_fn", "predict_fn", "output_fn", "transform_fn")

# The login and the query of a URL. pip fills in ${NAME} from the environment, so that is no secret.
_URL = re.compile(r"""(https?://)([^\s/]*@)?([^\s?#]*)(\?[^\s#;]*)?""", re.IGNORECASE)
# A requirement for sparsewire itself, with the lines that continue it.
_OURS = re.compile(r"(?im)^([ \t]*|.*#egg=)sparsewire(?![\w.-])(.*\\\r?\n)*.*")


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), path.name)
    except (SyntaxError, ValueError) as error:
        raise ModelError(f"{path.name} is not valid Python: {error}.") from error


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    """Every node that is not inside a function or a class."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _top_level(child)


def defined_in(path: Path) -> set[str]:
    """The names that a file defines itself."""
    names = set()
    for node in _top_level(_parse(path)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def hooks_in(code: Path) -> tuple[str, ...]:
    """The hooks of inference.py, other than those that it takes from us."""
    script = code / SCRIPT
    if not script.is_file():
        return ()
    names = defined_in(script)
    for node in _top_level(_parse(script)):
        if isinstance(node, ast.ImportFrom) and node.module != "sparsewire_serve":
            names.update(alias.asname or alias.name for alias in node.names)
            origin = code / f"{(node.module or '').replace('.', '/')}.py"
            if node.names[0].name == "*" and origin.is_file():
                names.update(defined_in(origin))
    return tuple(hook for hook in HOOKS if hook in names)


def imported_by(files: Iterable[Path]) -> set[str]:
    modules: set[str] = set()
    for node in (node for file in files for node in ast.walk(_parse(file))):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.add(node.module)
    return modules


def modules_in(code: Path) -> set[str]:
    """The top-level modules and packages that a code folder supplies."""
    return {path.stem for path in code.glob("*") if path.suffix == ".py" or any(path.glob("*.py"))}


def requirement_lines(path: Path, parents: tuple[Path, ...] = ()) -> Iterator[str]:
    """The lines of a requirements file, with those of the files that it includes."""
    if path.resolve() in parents or not path.is_file():
        problem = "includes itself" if path.is_file() else "does not exist"
        raise UsageError(f"the requirements file {path} {problem}.")
    # `pip freeze > requirements.txt` writes UTF-16 in PowerShell.
    text = strip_sparsewire(decode_text(path.read_bytes()))
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = " ".join(re.sub(r"(^|\s)#.*|--hash[= ]\S+", "", line).split())
        if included := re.fullmatch(r"(?:-r|--requirement)[ =]?(.+)", line):
            yield from requirement_lines(path.parent / included[1], (*parents, path.resolve()))
        elif line:
            yield line


def strip_sparsewire(text: str) -> str:
    """Requirements without sparsewire. Each image has ours, and an index has someone else's."""
    return _OURS.sub("", text)


def strip_credentials(text: str) -> str:
    """Requirements without the logins and signatures in their URLs."""

    def strip(url: re.Match[str]) -> str:
        login, query = (
            part if part.rstrip("@").endswith("}") else "" for part in url.groups("")[1::2]
        )
        return url[1] + login + url[3] + query

    return _URL.sub(strip, text)


def names_a_file(requirement: str) -> bool:
    """Whether pip would look for this on the disk, where an image build cannot find it."""
    if requirement.startswith("-"):
        option = re.match(r"(?:-e|--editable|-c|--constraint)[ =]?(.+)", requirement)
        return option is not None and not _is_remote(option[1])
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        parsed = Requirement(requirement)
    except InvalidRequirement:  # pip also takes a bare path or URL, and judges the rest itself
        return bool(re.match(r"[.~]|file:|.*/", requirement)) and not _is_remote(requirement)
    return not _is_remote(parsed.url) if parsed.url else parsed.name.endswith((".whl", ".tar.gz"))


def _is_remote(place: str) -> bool:
    return "://" in place and "file:" not in place
