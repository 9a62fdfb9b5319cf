"""Putting a model's files, code and further parts into one folder. Nothing here loads them."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparsewire import storage
from sparsewire.errors import ModelError, UsageError
from sparsewire.model import further_facts, structure
from sparsewire.model.forms.registry import read_traces
from sparsewire.model.further_facts import FURTHER
from sparsewire.model.package import user_code
from sparsewire.model.package.contents import remove_unneeded
from sparsewire.model.package.fetching import add_code, copy_file, fetch, is_path, split_reference
from sparsewire.model.package.manifest import MANIFEST, ModelInfo, Part, Probes, read_manifest
from sparsewire.model.package.parts import refuse_files, refuse_object
from sparsewire.model.package.survey import check_form, find_model_files, survey, with_libraries
from sparsewire.model.package.tarball import files_in, is_archive, unpack
from sparsewire.model.package.user_code import CODE, SCRIPT
from sparsewire.model.package.versions import PYTHON, same_minor
from sparsewire.storage import Uri
from sparsewire.storage.scratch import Scratch

logger = logging.getLogger(__name__)

MODEL_FILE = "model.joblib"
PARTS = "parts"  # the folder of a chain's other files
_SCRIPT_VARIABLES = {"SAGEMAKER_PROGRAM", "SAGEMAKER_SUBMIT_DIRECTORY"}


def place(
    model: Any,
    folder: Path,
    *,
    before: Any = None,
    class_names: Any = None,
    also: Mapping[str, Any] | None = None,
    code: Uri | Sequence[Uri] | None = None,
    from_step: str | int | None = None,
    environment: Mapping[str, str] | None = None,
) -> tuple[ModelInfo, Probes | None]:
    """Put the files in place, and tell what they say of themselves.

    The arguments are as in `archive.lay_out`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    paths = [Path(path).expanduser() for path in _as_list(code)]
    placer = _Placer(folder, paths, environment or {})
    info, probes = placer.place_model(model)
    if _as_list(before) or class_names is not None:
        info, probes = placer.add_parts(info, _as_list(before), class_names), None
    if from_step is not None and str(from_step) != info.from_step:
        info, probes = without_entry_facts(info, str(from_step)), None
    if also is not None or info.also:
        info = placer.add_further(info, {} if also is None else also, len(_as_list(before)))
    return info, probes


def list_sources(
    model: Any, before: Any = None, class_names: Any = None, also: Any = None
) -> list[str]:
    """The user's files and folders that the model is made from."""
    given = (
        model,
        *_as_list(before),
        class_names,
        *(also.values() if isinstance(also, Mapping) else ()),
    )
    return [split_reference(each)[0] for each in given if is_path(each)]


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


def without_entry_facts(info: ModelInfo, from_step: str | None) -> ModelInfo:
    """`info` without the facts that change with the first step or the code."""
    unknown: dict[str, Any] = dict.fromkeys(
        ("n_features", "feature_names", "signature", "methods", "text_step")
    )
    return replace(info, from_step=from_step, text_columns=(), **unknown)


def with_layout(
    info: ModelInfo, probes: Probes | None, input_layout: str | None
) -> tuple[ModelInfo, Probes | None]:
    """A chain is put together by its layout, so under another it must be examined again."""
    if input_layout not in (None, "sparse", "dense"):
        raise UsageError(f'input_layout must be "sparse" or "dense", not {input_layout!r}.')
    if info.before and input_layout not in (None, info.input_layout):
        info, probes = without_entry_facts(info, info.from_step), None
    return replace(info, input_layout=input_layout or info.input_layout), probes


def has_model_fn(folder: Path) -> bool:
    """In any script, as SAGEMAKER_PROGRAM may name another than inference.py."""
    code = folder / CODE
    return "model_fn" in user_code.hooks_in(code) or any(
        "model_fn" in user_code.defined_in(file) for file in code.glob("*.py")
    )


class _Placer:
    def __init__(self, folder: Path, code: list[Path], environment: Mapping[str, str]) -> None:
        self._folder, self._code, self._environment = folder, code, environment
        self._other_script = not _SCRIPT_VARIABLES.isdisjoint(environment)
        self._placed: dict[str, str] = {}  # by their source, so that a bundle is loaded once
        self._modules: set[str] = set()  # those that the objects need
        self._bytecode = False

    def place_model(self, model: Any) -> tuple[ModelInfo, Probes | None]:
        if is_path(model):
            uri, keys = split_reference(model)
            model_file = fetch(uri, self._folder)
            archived = is_archive(uri)
            self._add_code(spare=bool(model_file or archived))
            prefix = f"{uri}:" if archived else storage.join(uri, "")
            if archived and keys:
                model_file, keys = _find_member(self._folder, uri, keys), keys[1:]
                (self._folder / MANIFEST).unlink(missing_ok=True)  # it is about the whole archive
            info, probes = self._describe_files(model_file, prefix)
            if archived or not model_file:
                self._placed |= {prefix + name: name for name, _ in files_in(self._folder)}
                uri = prefix + (info.model_file or "")
            else:
                self._placed[uri] = model_file
            return replace(info, model_keys=keys or info.model_keys, source=uri), probes
        loaded, model = model, getattr(model, "__wrapped__", model)  # what sw.load was given
        if structure.is_chain(model) and getattr(loaded, "_files", None):
            write_files(loaded._files, self._folder)
            self._add_code(spare=True)
            stored, _ = self._describe_files(None, "")
            return self._survey_again(stored), None
        self._add_code(spare=False)
        if isinstance(model, type) or not (
            structure.methods_of(model) or user_code.hooks_in(self._folder / CODE)
        ):
            raise refuse_object(model, None)
        self._dump(model, MODEL_FILE)
        return self._with_objects(survey(self._folder, MODEL_FILE)), None

    def _add_code(self, *, spare: bool) -> None:
        """`spare`: whether the user has chosen the files that are there already."""
        has_files = any(self._folder.iterdir())
        spared = [
            name for name, _ in files_in(self._folder) if spare or name.startswith(f"{FURTHER}/")
        ]
        add_code(self._code, self._folder)
        if has_files and not (self._other_script or has_model_fn(self._folder)):
            check_form(self._folder)
        remove_unneeded(
            self._folder,
            spared=[*spared, *(f"{CODE}/{path.name}" for path in self._code)],
            named=list(self._environment.values()),
            other_script=self._other_script,
        )

    def _describe_files(
        self, model_file: str | None, prefix: str
    ) -> tuple[ModelInfo, Probes | None]:
        folder = self._folder
        is_found = (folder / CODE / SCRIPT).is_file() or self._other_script or has_model_fn(folder)
        if user_code.hooks_in(folder) and not is_found:
            raise ModelError(
                "the model's inference.py is not in its code/ folder, so the server would not run "
                "it. Move it there, or give it with --code (code=)."
            )
        stored, probes = read_manifest(folder)
        if stored is None:
            info = survey(folder, model_file)
            files = [] if info.model_file else find_model_files(folder)
            if files and not (self._other_script or has_model_fn(folder)):
                raise refuse_files(folder, files, prefix)
            return info, None
        info = replace(stored, hooks=user_code.hooks_in(folder / CODE))
        if not self._code and info.hooks == stored.hooks:
            return info, probes
        if info.hooks and not info.mismatch:
            info = with_libraries(info, folder, [], (folder / CODE).rglob("*.py"), logger.warning)
        return without_entry_facts(info, info.from_step), None

    def add_parts(self, info: ModelInfo, before: list[Any], class_names: Any) -> ModelInfo:
        if "model_fn" in info.hooks or not info.model_file:
            raise UsageError(
                "before and class_names cannot apply to what a model_fn loads. Give the model's "
                "own file, without the script."
            )
        if before and info.from_step:
            raise UsageError(
                f"the model was packaged to start at its step {info.from_step}, so nothing can "
                "come before it. Give the file that it was packaged from."
            )
        first = len(info.before) + 1
        steps = [self._place_part(each, f"step-{at}") for at, each in enumerate(before, first)]
        info = replace(info, before=(*steps, *info.before))
        if class_names is not None:
            info = replace(info, class_names=self._place_part(class_names, "class-names"))
        return without_entry_facts(self._with_objects(self._survey_again(info)), info.from_step)

    def add_further(self, info: ModelInfo, also: Mapping[str, Any], shared: int) -> ModelInfo:
        """Place the further models, which come behind the first `shared` parts of `before`."""
        further_facts.check_names(also, info.also)
        if (also or info.also) and shared and info.from_step:
            raise UsageError("further models share all of before, so from_step cannot apply.")
        if also and (info.hooks or self._other_script):
            raise UsageError("also cannot apply to a model that has a script. Give its own file.")
        placed = {}
        for name, model in also.items():
            with further_facts.naming_model(name):
                placed[name] = own, _ = place(model, self._folder / FURTHER / name, code=self._code)
                if own.hooks or own.also:
                    raise UsageError("it has a script or further models. Give its own file.")
                if "SPARSEWIRE_ALLOW_VERSION_MISMATCH" not in self._environment:
                    for other in (info, *(each for each, _ in placed.values())):
                        further_facts.check_versions(other, own)
        further_facts.check_modules(self._folder)
        counts = {name: shared + info.also.get(name, 0) for name in (*info.also, *also)}
        return replace(info, also=counts, placed=placed)

    def _place_part(self, part: Any, name: str) -> Part:
        if not is_path(part):
            file = self._unused(f"{PARTS}/{name}.joblib")
            self._dump(
                getattr(part, "__wrapped__", part) if structure.methods_of(part) else part, file
            )
            return (file,)
        uri, keys = split_reference(part)
        if storage.stat(uri) is None:
            raise ModelError(
                f"there is no file at {uri}. Give a saved file, FILE:NAME for a part of one or a "
                "function in a .py file, or in Python the object itself."
            )
        if not is_archive(uri):
            return self._copy_part(uri, uri, keys)
        with Scratch() as scratch:
            unpack(uri, scratch.path)
            member = _find_member(scratch.path, uri, keys)
            return self._copy_part(str(scratch.path / member), f"{uri}:{member}", keys[1:])

    def _copy_part(self, uri: str, source: str, keys: Part) -> Part:
        name = storage.basename(uri)
        if name.endswith(".py"):
            return (self._copy_module(uri, name, keys), *keys)
        if source not in self._placed:
            self._placed[source] = self._unused(f"{PARTS}/{name.lstrip('.')}")
            copy_file(uri, self._folder / self._placed[source])
        return (self._placed[source], *keys)

    def _copy_module(self, uri: str, name: str, keys: Part) -> str:
        # Under its own name, its hooks would take the place of the chain.
        file = f"{CODE}/{'inference_functions.py' if name == SCRIPT else name}"
        path, content = self._folder / file, storage.read_bytes(uri)
        if path.exists() and path.read_bytes() != content:
            raise UsageError(f"the model's code has another {name} than {uri}. Rename one of them.")
        write_files({file: content}, self._folder)
        if not (keys and re.search(rb"\b%s\b" % re.escape(keys[0].encode()), content)):
            raise UsageError(
                f"name a function of {uri}, as {name}:NAME. It defines: "
                f"{', '.join(sorted(user_code.defined_in(path))[:20]) or 'nothing'}."
            )
        return file

    def _unused(self, file: str) -> str:
        path = Path(file)
        while (self._folder / path).exists():
            path = path.parent / "more" / path.name
        return path.as_posix()

    def _dump(self, part: Any, file: str) -> None:
        from sparsewire.model.package.dumping import dump

        (self._folder / file).parent.mkdir(parents=True, exist_ok=True)
        modules, bytecode = dump(part, self._folder / file, self._code)
        self._modules |= modules
        self._bytecode |= bytecode

    def _with_objects(self, info: ModelInfo) -> ModelInfo:
        """`info` with what the dumped objects need."""
        found = with_libraries(info, self._folder, self._modules, [], logger.warning)
        found = replace(found, versions=found.versions | info.versions)
        return replace(found, bytecode=True, python=PYTHON) if self._bytecode else found

    def _survey_again(self, info: ModelInfo) -> ModelInfo:
        """`info` with what all of a chain's files need."""
        if "SPARSEWIRE_ALLOW_VERSION_MISMATCH" not in self._environment:
            _check_same_versions([self._folder / file for file in info.saved_files])
        found = survey(self._folder, info.model_file, info.files)
        if not found.mismatch and info.methods is not None:  # an archive knows better
            found = replace(found, python=info.python, versions=found.versions | info.versions)
        lines = (*info.extra_requirements, *found.extra_requirements)
        return replace(
            info,
            python=info.python if info.bytecode else found.python,
            versions=found.versions if found.mismatch else info.versions | found.versions,
            extra_requirements=tuple(dict.fromkeys(lines)),
            libraries=tuple(sorted({*info.libraries, *found.libraries})),
            plain=info.plain and found.plain,
        )


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _find_member(folder: Path, archive: str, keys: Part) -> str:
    """The file of an unpacked archive that ARCHIVE:NAME means."""
    names = [name for name, _ in files_in(folder)]
    if not (keys and keys[0] in names):
        raise ModelError(
            f"name one of the files in {archive}, as {storage.basename(archive)}:NAME. "
            f"It holds: {', '.join(names[:20])}."
        )
    return keys[0]


def _check_same_versions(files: Sequence[Path]) -> None:
    firsts: dict[str, tuple[str, str]] = {}
    for path in files:
        for library, version in read_traces(path).versions.items():
            name, first = firsts.setdefault(library, (path.name, version))
            if not same_minor(first, version):
                raise ModelError(
                    f"{name} was saved with {library} {first}, and {path.name} with {version}, "
                    "so no one version can run both. Save them with the same one."
                )
