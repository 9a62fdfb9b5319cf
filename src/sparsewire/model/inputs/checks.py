"""Whether input suits a model: its width, its columns and its layout."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sparsewire.batch.frames import (
    as_table,
    choose_columns,
    refuse_repeats,
    require_columns,
    takes_dicts,
)
from sparsewire.batch.names import listed, with_spaces
from sparsewire.batch.rows import Rows, is_frame
from sparsewire.batch.series import note_of
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import OBJECTS, Table
from sparsewire.errors import DataError, ModelError, UsageError
from sparsewire.formats.arrow import is_number, is_text, pa, plain_type
from sparsewire.model.inputs.arguments import build_argument, find_nulls
from sparsewire.model.inputs.usage import Usage
from sparsewire.model.package.manifest import ModelInfo


def check_takes_numbers(info: ModelInfo, error: type[Exception] = ModelError) -> None:
    if info.takes_numbers:
        return
    steps = f" Its steps are: {', '.join(info.steps)}." if info.steps else ""
    step = "from_step="
    if info.text_columns:
        fault = f"the model expects text in {listed(info.text_columns)}, which a matrix cannot hold"
        remedy = "Give it a table with named columns"
    elif info.signature and info.signature.kind == "dicts":
        fault = "this pipeline starts from dicts, not from a matrix"
        remedy = "Give it dicts, JSON objects or a table with named columns"
    else:
        fault = "this pipeline starts from raw text, not from a matrix"
        remedy = "Give it the text"
        if info.text_step:
            step = f"for the output of its vectorizer, from_step={info.text_step!r}"
    entry = f", or say at which step the matrix enters: {step} (--from-step)" if steps else ""
    raise error(f"{fault}. {remedy}{entry}.{steps}")


def check_table(info: ModelInfo, table: Table, *, cells: bool = True) -> None:
    """Refuse columns that the model cannot take, whatever the row.

    With `cells`, text counts as such where the model takes numbers and no cell reads as one.
    """
    if info.signature is None:
        return
    signature, features = info.signature, model_features(info, table)
    if signature.any_cell:
        return
    text_columns = set(info.text_columns)
    for place, (field, column) in enumerate(zip(features.schema, features.columns, strict=True)):
        key, kind = str(place) if signature.by_position else field.name, plain_type(field.type)
        takes_text = key in text_columns or signature.kind == "text"
        if not (takes_text or is_text(kind)) or field.name == OBJECTS:
            continue
        if note_of(field).get("packed"):
            continue
        if column.null_count == len(column) or find_nulls(column).all():  # that imports pandas
            continue
        if takes_text:
            wanted, wrong = "text", is_number(kind) or pa.types.is_temporal(kind)
            remedy = "Convert it, as with astype(str), or read it as text"
        else:
            is_dicts = signature.kind == "dicts"  # whose vectorizer drops numbers given as text
            numeric = signature.kind == "matrix" or signature.types.get(key) == "number"
            wanted, wrong = "numbers", numeric and (cells or is_dicts)
            wrong = wrong and any(map(reads_as_number, column.drop_null())) == is_dicts
            remedy = "Convert it, as was done for training"
        if wrong:
            raise DataError(
                f"column {field.name!r} holds {'text' if is_text(kind) else kind}, but the model "
                f"takes {wanted} there. {remedy}."
            )


def reads_as_number(cell: Any) -> bool:
    try:
        float(cell.as_py())
    except (ValueError, TypeError):
        return False
    return True


def model_features(info: ModelInfo, table: Table) -> Any:
    """Just the model's columns, in its order and under its names."""
    signature, features = info.signature or Signature(), table.features
    if features.column_names == [OBJECTS]:
        if takes_dicts(signature):
            return features
        # Whoever made the table did not know the model.
        features = as_table(
            build_argument("list", Usage(signature, {}), features), signature
        ).features
    if features.column_names == list(signature.columns or ()):
        return features
    names = choose_columns(signature, features.column_names)
    if signature.by_position and table.kept is not None and len(names) != info.n_features:
        names = [name for name in names if name not in table.kept.column_names]
    features = features.select(names)
    if signature.columns is None:
        if signature.kind in ("matrix", "table"):
            check_width(info, len(names))
        return features
    if len(names) < len(signature.columns) or signature.kind == "dicts":
        return features
    fields = [
        field.with_name(name)
        for field, name in zip(features.schema, signature.columns, strict=True)
    ]
    return pa.table(features.columns, schema=pa.schema(fields, features.schema.metadata))


def check_width(info: ModelInfo, width: int) -> None:
    if info.n_features not in (None, width):
        raise DataError(
            f"the rows have {width:,} columns, but the model takes {info.n_features:,} features. "
            "Was the data made with the vectorizer that the model was trained with?"
        )


def check_layout(info: ModelInfo, rows: Rows) -> None:
    """Refuse to guess for rows from a file: sparse formats also hold data that was once dense."""
    if info.layout_matters and info.input_layout is None and rows.layout == "sparse":
        raise UsageError(
            "this model answers differently for sparse and for dense rows (XGBoost reads an "
            "absent entry as missing, not as zero), and a sparse file does not tell which it was "
            'trained on. Say so with input_layout="sparse" or "dense" (--input-layout).'
        )


def columns_for(info: ModelInfo, names: Sequence[str] | None) -> list[str] | None:
    """Which of the input's columns the model takes, in its order. None if either has no names."""
    if info.feature_names is None or names is None:
        return None
    present, wanted = list(map(str, names)), list(info.feature_names)
    if "lightgbm" in info.libraries:  # which stores "unit price" as "unit_price"
        wanted = with_spaces(wanted, present)
    require_columns(wanted, set(present))
    refuse_repeats(set(wanted), present)
    return wanted


def dtypes_of(frame: Any) -> dict[str, str]:
    """The plain numeric dtypes of a DataFrame's columns, if they are not all the same."""
    dtypes = {
        str(name): dtype.name
        for name, dtype in frame.dtypes.items()
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    }
    return dtypes if len(set(dtypes.values())) > 1 else {}


def with_plain_numbers(frame: Any) -> Any:
    """Columns of objects, such as Decimals, as the floats that scikit-learn makes of them."""
    frame = frame.copy(deep=False)
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            with suppress(ValueError, TypeError):  # as_rows names such a column
                frame.isetitem(place, frame.iloc[:, place].astype(np.float64))
    return frame


def order_by_name(names: tuple[str, ...], X: Any) -> Any:
    """A DataFrame with just these columns. Anything else has no names, and stays as it is."""
    return order_frame(ModelInfo(feature_names=names), X) if is_frame(X) else X


def order_frame(info: ModelInfo, frame: Any) -> Any:
    """A DataFrame with just the model's columns, in the model's order."""
    names = list(frame.columns)
    if names == list(range(len(names))):  # pandas' numbering of columns that have no names
        return frame
    wanted = columns_for(info, names)
    if wanted is None:
        return frame
    places = {str(name): place for place, name in enumerate(names)}
    return frame.iloc[:, [places[name] for name in wanted]]
