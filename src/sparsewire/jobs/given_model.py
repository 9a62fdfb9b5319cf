"""Packaging the caller's model for a job. Each step runs once, when it is first needed."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sparsewire.common.progress import show_progress
from sparsewire.jobs.manifest import absolute, snapshot
from sparsewire.jobs.server.process import Loaded, Server
from sparsewire.model import archive, references
from sparsewire.model.package.fetching import is_path
from sparsewire.model.package.manifest import Examined, ModelInfo, Probes
from sparsewire.model.placing import list_sources, place
from sparsewire.storage import FileInfo
from sparsewire.storage.scratch import Scratch
from sparsewire.worker.settings import Settings

logger = logging.getLogger(__name__)


@dataclass
class GivenModel:
    """A model and the arguments that bear on it, which are as in `archive.lay_out`.

    The server that will score with the model is also the process that examines it.
    """

    model: Any
    before: Any = None
    class_names: Any = None
    also: Any = None
    code: Any = None
    requirements: Any = None
    from_step: str | None = None
    input_layout: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)  # as much as is known by now
    for_image: bool = False  # an image is to be chosen or equipped for it

    source: FileInfo | None = field(default=None, init=False)  # the user's own file or folder
    version: str | None = field(default=None, init=False)  # what a reference stood for
    loaded: Loaded = field(default_factory=Loaded, init=False)
    _info: ModelInfo | None = field(default=None, init=False)
    _examined: bool = field(default=False, init=False)

    @cached_property
    def sources(self) -> list[str]:
        """The user's files and folders that it is made from, the model's own first."""
        return list_sources(self.model, self.before, self.class_names, self.also)

    @cached_property
    def _scratch(self) -> Scratch:
        return Scratch()

    @property
    def _folder(self) -> Path:
        return self._scratch.path / "model"

    @cached_property
    @show_progress("Reading the model's files")
    def _placed(self) -> tuple[ModelInfo, Probes | None]:
        self.loaded.server = Server(self.environment)  # it does its imports meanwhile
        if references.is_reference(self.model):
            self.version = references.resolve(self.model)
            logger.info("The model is %s", self.version)
        elif is_path(self.model):
            self.source = snapshot(absolute(self.sources[0]))
        return place(
            self.version or self.model,
            self._folder,
            before=self.before,
            class_names=self.class_names,
            also=self.also,
            code=self.code,
            from_step=self.from_step,
            environment=self.environment,
        )

    def survey(self) -> ModelInfo:
        """What the model's files tell without being loaded."""
        return self._placed[0]

    def describe(
        self, *, whole: bool = False, column_dtypes: Mapping[str, str] | None = None
    ) -> ModelInfo:
        """All that can be known of the model here. Only the first call's arguments count."""
        if self._info is None:
            self._info = archive.complete(
                self._folder,
                *self._placed,
                requirements=self.requirements,
                input_layout=self.input_layout,
                column_dtypes=column_dtypes or {},
                whole=whole,
                examine=self._examine,
            )
            # A packaged model's manifest has its facts, but not whether it can explain.
            explains = Settings.from_environ(self.environment).explain
            if explains and not self._examined and self._info.loadable:
                self._examine(self._folder, self._info)
        return self._info

    @show_progress("Loading the model")
    def _examine(self, folder: Path, info: ModelInfo) -> Examined | None:
        assert self.loaded.server
        self._examined = True
        found = self.loaded.server.examine(folder, info)
        if found is None and self.for_image:  # it needs the pickle's libraries, whoever loads that
            return archive.examine_apart(folder, info)
        return found

    def move_to(self, folder: Path) -> None:
        """Move the model's folder there. Call `describe` first."""
        self._folder.rename(folder)
        self._scratch.remove()

    def close(self) -> None:
        self.loaded.close()
        self._scratch.remove()
