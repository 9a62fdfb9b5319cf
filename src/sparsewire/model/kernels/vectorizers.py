"""CountVectorizer, TfidfVectorizer and HashingVectorizer."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from sparsewire._native.kernels.counting import DTYPES, UNITS, Counter
from sparsewire._native.kernels.weighting import NORMS, weigh
from sparsewire.model.kernels.characters import BETWEEN_SPACES, alphabet_for, parse_token_pattern
from sparsewire.model.kernels.contract import (
    Methods,
    Uncovered,
    agree,
    check_type,
    sparse_output,
)
from sparsewire.model.kernels.strings import arrow_behind, chunks_of, vocabulary_of
from sparsewire.model.kernels.text_functions import Front, find_front
from sparsewire.model.kernels.tfidf import Weighting, float_type

TYPES = {"CountVectorizer", "HashingVectorizer", "TfidfVectorizer"}

_AWKWARD_TEXTS = (
    "",
    "The  cat's\t2nd_try, I think:\r\nthe END of the end. ",
    "Café cafe\u0301 İstanbul Straße \ufb01n ΟΔΟΣ ΣΑΣ. Москва\u00a0\u2003東京 \U0001f600",
)


class _Transform:
    def __init__(self, step: Any) -> None:
        hashes = type(step).__name__ == "HashingVectorizer"
        if not hashes and step.vocabulary is not None:
            step.get_feature_names_out()  # a given vocabulary is only validated on first use
        self._step, self.front = step, find_front(step)
        self._width = step.n_features if hashes else len(step.vocabulary_)
        self._counter = _build_counter(step, self.front, self._width, hashes)
        self._dtype, self._finish = _choose_finish(step)
        self._takes_bytes = codecs.lookup(step.encoding).name == "utf-8"

    def __call__(self, documents: Any) -> Any:
        if isinstance(documents, str) or not isinstance(documents, Iterable):
            return None
        if self.front:
            return self.front.transform(self.count, _from_arrow(documents))
        column, listed = arrow_behind(documents), None
        if column is None:
            listed = _list_documents(documents)
            column = _to_arrow(listed)
        usable = column is not None and not column.null_count
        chunks = chunks_of(column, binary=self._takes_bytes) if usable else None
        if chunks and (matrix := self.count(chunks)) is not None:
            return matrix
        # An iterator is spent by now, and the step cannot read Arrow.
        return self._step.transform(_from_arrow(documents) if listed is None else listed)

    def count(self, chunks: Any) -> Any:
        counts = self._counter.count(chunks, self._dtype)
        if counts is None:
            return None
        if self._step.binary:
            counts[0].fill(1)
        return self._finish(*counts, self._width)


def build(step: Any) -> Methods:
    if step.input != "content" or not (callable(step.analyzer) or step.analyzer in UNITS):
        raise Uncovered(f"it has input={step.input!r} and analyzer={step.analyzer!r}")
    return {"transform": _Transform(step)}


def _build_counter(step: Any, front: Front | None, width: int, hashes: bool) -> Counter:
    step = front.rest if front else step
    unit = "word" if callable(step.analyzer) else step.analyzer
    alphabet, tokens = None, BETWEEN_SPACES
    if not (front and front.gives_tokens):
        tokens = (unit == "word" and parse_token_pattern(step.token_pattern)) or tokens
        lowercase = bool(step.lowercase) and not front
        alphabet = alphabet_for(step.build_preprocessor(), tokens, lowercase=lowercase)
    stops = step.get_stop_words() if unit == "word" else None
    terms = None if hashes else step.vocabulary_
    return Counter(
        alphabet,
        unit=unit,
        ngram_range=step.ngram_range,
        width=width,
        shortest_token=tokens.shortest,
        spoilable=tokens.member != tokens.inside,
        stop_words=vocabulary_of(stops, np.zeros(len(stops))) if stops else None,
        vocabulary=terms and vocabulary_of(terms, np.fromiter(terms.values(), np.int32)),
        signs=hashes and step.alternate_sign,
    )


def _choose_finish(step: Any) -> tuple[Any, Callable[..., Any]]:
    """The dtype to count in, and the function from counts to the step's matrix."""
    name, dtype = type(step).__name__, np.dtype(step.dtype)

    def cast(data: Any, indices: Any, indptr: Any, width: int) -> Any:
        matrix = sparse_output((data.astype(dtype, copy=False), indices, indptr), width)
        matrix.has_canonical_format = True
        return matrix

    def normalize(data: Any, indices: Any, indptr: Any, width: int) -> Any:
        weigh(data, indices, indptr, None, step.norm, False)
        return cast(data, indices, indptr, width)

    if name == "CountVectorizer":
        return dtype if dtype in DTYPES else np.int64, cast
    if name == "TfidfVectorizer" and dtype in DTYPES:
        check_type(step._tfidf, {"TfidfTransformer"})
        return float_type(dtype), Weighting(step._tfidf)
    if dtype not in (np.float32, np.float64) or step.norm not in NORMS:
        raise Uncovered(f"it has dtype={dtype} and norm={step.norm!r}")
    return dtype, normalize


def _list_documents(documents: Any) -> list[Any]:
    is_array = hasattr(documents, "tolist") and getattr(documents, "ndim", None) == 1
    return list(documents.tolist() if is_array else documents)


def _to_arrow(documents: list[Any]) -> Any:
    import pyarrow as pa

    try:
        return arrow_behind(pa.array(documents))
    except (pa.ArrowException, ValueError, TypeError, OverflowError):  # as for a lone surrogate
        return None


def _from_arrow(column: Any) -> Any:
    return column.to_pylist() if hasattr(column, "to_pylist") else column


def prove(step: Any, methods: Methods) -> bool:
    vocabulary = getattr(step, "vocabulary_", ())
    terms = list(islice(vocabulary, 0, None, len(vocabulary) // 200 + 1))
    known = [" ".join(terms), "".join(terms[::2]), ", ".join(terms[::3] * 3).upper(), *terms[:9]]
    documents: list[Any] = [*_AWKWARD_TEXTS, *known]
    transform: Any = methods["transform"]
    if not (front := transform.front):
        return agree(step, methods, [documents])
    # The user's functions may not run here, so the documents stand for their results.
    if front.gives_tokens:
        documents = [terms, *(text.split(" ") for text in documents)]
    after_functions = partial(front._replace(functions=()).transform, transform.count)
    return agree(front.rest, {"transform": after_functions}, [documents])
