"""Whether a part of a chain was trained on the sparse rows that reach it, or on dense ones."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.common.threads import on_new_thread
from sparsewire.errors import UsageError
from sparsewire.model import probes, structure
from sparsewire.model.facts import facts_of
from sparsewire.model.inputs.trials import try_quietly
from sparsewire.model.neighbours import method_of
from sparsewire.model.probe_rows import synthetic_rows
from sparsewire.model.scoring.calling import Caller
from sparsewire.model.structure import is_a

_MAKE_SPARSE = (
    *structure.VECTORIZERS,
    "DictVectorizer",
    "FeatureHasher",
    "OneHotEncoder",
    "TfidfTransformer",
    "KBinsDiscretizer",
    "RandomTreesEmbedding",
)


def needs_dense(front: Any, step: Any, input_layout: str | None) -> bool:
    """Whether its script called `toarray` on what the pipeline `front` gives to the step."""
    return on_new_thread(_needs_dense, front, step, input_layout)


def _needs_dense(front: Any, step: Any, input_layout: str | None) -> bool:
    width, methods = structure.n_features(step), structure.methods_of(step)
    if not (width and methods):
        return False
    known = any(is_a(part, *_MAKE_SPARSE) for part in structure.parts_of(front))
    if not (known or any(map(structure.is_opaque, structure.parts_of(front)))):
        return False
    method, row = method_of(step, methods[0]), sp.csr_matrix(np.ones((1, width)))
    if known and try_quietly(partial(method, row)) is None:
        return try_quietly(partial(method, row.toarray())) is not None
    if input_layout == "sparse" or not _layout_matters(step, width):
        return False
    if not _gives_sparse(front, default=known):
        return False
    if input_layout is None:
        raise UsageError(
            f"the model's {type(step).__name__} answers differently for sparse and for dense rows "
            "(XGBoost reads an absent entry as missing, not as zero), and its saved parts do not "
            'tell which it was trained on. Give input_layout="sparse" (--input-layout) if it got '
            'the output of the step before as it was, or "dense" if that went through toarray().'
        )
    return True


def _layout_matters(step: Any, width: int) -> bool:
    # Made-up rows may miss the few leaves in which XGBoost shows it.
    boosters = [part for part in structure.entry_steps(step) if _is_xgboost(part)]
    if boosters:
        return any(getattr(part, "missing", None) != 0 for part in boosters)
    doubtful = (
        structure.is_opaque(part) or _is_xgboost(part) or is_a(part, "RobustScaler")
        for part in structure.parts_of(step)
    )
    return any(doubtful) and any(
        probes.layout_matters(Caller(step), method, synthetic_rows(width))
        for method in structure.methods_of(step)[:2]
    )


def _is_xgboost(part: Any) -> bool:
    return "xgboost" in structure.libraries_of(part)


def _gives_sparse(front: Any, *, default: bool) -> bool:
    """Whether it makes sparse rows of its own. `default` is for one that refuses made-up rows."""
    caller = Caller(front, "dense")
    transform = partial(caller, "transform")
    try:
        rows = probes.run_trial(transform, caller.usage, facts_of(front), lambda _: None)
        return default if rows is None else bool(sp.issparse(transform(rows)))
    except Exception:
        return default
