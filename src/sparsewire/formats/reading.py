"""The options that say how to read data. They are the same wherever data is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """How to turn bytes into rows. Every field is optional.

    Attributes
    ----------
    n_features : the width that rows must have, and that they get if they do not state one.
    index_base : 0 or 1, what libsvm indices count from.
    id_column, label_column : the column or tf.Example feature that holds the id, or the label.
    features_column : Spark ML's vector column in Parquet.
    columns : the numeric columns or tf.Example features that make the matrix, in order.
    text_column : the column of raw text for a pipeline that starts with a vectorizer.
    indices_feature, values_feature, shape_feature : where a record keeps its sparse row.
    """

    n_features: int | None = None
    index_base: int | None = None
    id_column: str | None = None
    label_column: str | None = None
    features_column: str | None = None
    columns: Sequence[str] | None = None
    text_column: str | None = None
    indices_feature: str = "indices"
    values_feature: str = "values"
    shape_feature: str = "shape"
