"""The table of saved forms, and the functions that choose from it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from sparsewire.model.forms import boosters, pickles, skops
from sparsewire.model.forms.form import Form, Traces

PICKLE = Form(pickles.is_pickle, pickles.read_traces, pickles.load)
FORMS = (  # the first that matches is taken
    Form(skops.is_skops, skops.read_traces, skops.load),
    Form(boosters.is_xgboost, boosters.trace_xgboost, boosters.load_xgboost),
    Form(boosters.is_lightgbm, boosters.trace_lightgbm, boosters.load_lightgbm),
    Form(boosters.is_catboost, boosters.trace_catboost, boosters.load_catboost),
    PICKLE,
)


def is_model_file(path: Path) -> bool:
    return any(form.matches(path) for form in FORMS)


def read_traces(path: Path) -> Traces:
    """A file's libraries and versions. Nothing in it is run."""
    return _find_form(path).read_traces(path)


def load_file(path: Path) -> Any:
    """The object that a file holds. This may run its code."""
    return _find_form(path).load(path)


def _find_form(path: Path) -> Form:
    """Pickles of the earliest protocols have no mark, so any other file is tried as one."""
    return next((form for form in FORMS if form.matches(path)), PICKLE)
