"""The first stages of a vectorizer, where they must run in Python: a user's functions, or a regex.

They are called once for each document, in order, whether or not the native code takes the results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from functools import reduce
from itertools import chain, pairwise
from typing import Any, NamedTuple

from sparsewire._native.kernels.packing import TOKEN_END, pack
from sparsewire.model.kernels.characters import parse_token_pattern


class Front(NamedTuple):
    """`rest` is the vectorizer without the `functions`. It takes their results as its documents."""

    functions: tuple[Callable[[Any], Any], ...]
    gives_tokens: bool  # or else a text
    rest: Any

    def transform(self, count: Callable[[Any], Any], documents: Any) -> Any:
        """`count` gives the matrix for chunks of packed results, or None."""
        waiting = iter(documents)
        data, offsets, odd = pack(waiting, self.functions, self.gives_tokens)
        if not odd and len(offsets) > 1 and (matrix := count([(data, offsets)])) is not None:
            return matrix
        later = (reduce(_apply, self.functions, document) for document in waiting)
        return self.rest.transform(chain(self._unpack(data, offsets), odd, later))

    def _unpack(self, data: Any, offsets: Any) -> Iterator[Any]:
        for start, stop in pairwise(offsets):
            parts = [part.decode() for part in data[start:stop].tobytes().split(TOKEN_END)]
            yield parts[:-1] if self.gives_tokens else parts[0]


def find_front(step: Any) -> Front | None:
    """None if the native code can do every stage."""
    rest = copy(step)
    rest.decode = rest.preprocessor = _unchanged
    rest._stop_words_id = id(rest.stop_words)  # or it would check them against our stand-ins
    if callable(step.analyzer):  # which stands for all the stages
        rest.analyzer, rest.ngram_range, rest.stop_words = _unchanged, (1, 1), None
        return Front((step.decode, step.analyzer, _list_tokens), True, rest)
    functions = (step.decode, step.build_preprocessor())
    if step.analyzer == "word" and (step.tokenizer or not parse_token_pattern(step.token_pattern)):
        rest.tokenizer = _unchanged
        # scikit-learn slices the tokens for n-grams, which fails for a generator or a set.
        only_iterates = step.ngram_range[1] == 1 or step.stop_words is not None
        return Front(
            (*functions, step.build_tokenizer(), *[_list_tokens] * only_iterates), True, rest
        )
    if step.preprocessor is not None or callable(step.strip_accents):
        return Front(functions, False, rest)
    return None


def _list_tokens(tokens: Any) -> Any:
    return tokens if type(tokens) is list or isinstance(tokens, str) else list(tokens)


def _unchanged(value: Any) -> Any:
    return value


def _apply(value: Any, function: Callable[[Any], Any]) -> Any:
    return function(value)
