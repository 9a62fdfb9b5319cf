"""What the user docs show, pinned in stored/public-surface.txt.

A program that follows the user docs keeps working, unless users gain by the break. So a line may be
removed or changed only with its upgrade step in CHANGELOG.md, and a new name adds a line. Stored
data always opens (test_stored.py and test_stored_jobs.py). All else is free to change.
"""

import dataclasses
import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import click

from sparsewire import transform
from sparsewire.batch.reading import Reading
from sparsewire.cli import main
from sparsewire.formats.registry import CONTENT_TYPES, FORMATS
from sparsewire.worker.settings import Settings

PINNED = Path(__file__).parent / "stored" / "public-surface.txt"
SUBMODULES = ("compat", "ragged", "sdk", "tensorflow", "tfrecord", "torch")
MODULES = ["sparsewire", *(f"sparsewire.{name}" for name in SUBMODULES), "sparsewire_serve"]
# Members of public classes that only sparsewire itself uses.
INTERNAL = {
    "sparsewire.DataError": {"within"},
    "sparsewire.Job": {"__init__"},
    "sparsewire.Predictions": {"__init__", "further", "statistics"},
    "sparsewire.Rows": {"errors"},
    "sparsewire.SageMaker": {"boto_session"},
}


def signature(function, internal=()):
    found = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in found if each.name not in internal]
    return str(inspect.Signature(bare))


def members(name, cls):
    yield f"class {name}"
    internal = INTERNAL.get(name, ())
    if dataclasses.is_dataclass(cls):
        yield from (f"{name}.{f.name}" for f in dataclasses.fields(cls) if f.name not in internal)
    for member, value in inspect.getmembers(cls):
        if member.startswith("_") and member not in ("__init__", "__len__", "__getitem__"):
            continue
        if member in internal:
            continue
        if isinstance(value, property):
            yield f"{name}.{member}"
        elif inspect.isroutine(value) and "sparsewire" in str(getattr(value, "__module__", "")):
            yield f"{name}.{member}{signature(value, internal)}"


def commands(path, command):
    context = click.Context(command)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(f"{path} {name}", command.get_command(context, name))
    for option in command.params:
        names = [*option.opts, *option.secondary_opts]
        yield from (f"{path} {name if name[0] == '-' else name.upper()}" for name in names)


def variables():
    """Those that the docs list, but for the ones that sparsewire sets for its own server."""
    rows = (PINNED.parents[2] / "docs" / "server.md").read_text().splitlines()
    shown = "\n".join(row for row in rows if not re.search(r"\| Set by (?!SageMaker)", row))
    names = (Settings.variable(field.name) for field in dataclasses.fields(Settings))
    return [f"${name}" for name in names if re.search(rf"^\|.*`{name}`", shown, re.MULTILINE)]


def routes():
    source = (PINNED.parents[2] / "serve" / "sparsewire_serve" / "app.py").read_text()
    for method, path in re.findall(r'@app\.(get|post)\("(.*?)"', source):
        yield f"route {method.upper()} {path}"


def surface():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            yield from members(full, value) if inspect.isclass(value) else [full + signature(value)]
    yield from commands("$ sparsewire", main)
    yield from variables()
    yield from (f"reading {field.name}={field.default!r}" for field in dataclasses.fields(Reading))
    yield from (f"format {name}" for name in FORMATS)
    yield from (f"request {content_type}" for content_type in CONTENT_TYPES)
    yield from routes()


def test_the_public_surface_is_as_pinned():
    assert sorted(surface()) == PINNED.read_text().splitlines()


def test_importing_sparsewire_and_asking_for_help_load_nothing_heavy():
    script = """
import sys, sparsewire
assert "numpy" not in sys.modules
from sparsewire.cli import main
main(["--help"], standalone_mode=False)
print(*sorted({"boto3", "sklearn", "rich", "pyarrow", "pandas", "flask"} & set(sys.modules)))
"""
    said = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "transform" in said.stdout
    assert said.stdout.splitlines()[-1] == ""


def test_every_reading_option_is_a_parameter_of_transform():
    parameters = inspect.signature(transform).parameters
    assert {f.name: parameters[f.name].default for f in dataclasses.fields(Reading)} == vars(
        Reading()
    )
    assert not any(each.kind is each.VAR_KEYWORD for each in parameters.values())
