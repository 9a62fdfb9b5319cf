"""What each character means to a vectorizer, asked of the running Python and its `re`."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from sparsewire._native.kernels.alphabet import (
    CASE_IGNORABLE,
    CASED,
    IN_TOKEN,
    SPOILS_TOKEN,
    Alphabet,
)

# A run of one class of characters, perhaps captured, perhaps between word boundaries.
_RUN = re.compile(
    r"""(?:\(\?u\))? (?P<edge>\\b)? (?P<group>\()?
    (?P<member> \\[wdsWDS] | \[ \^?+ (?: \\. | [^][\\] )+ \] ) (?P<more>(?P=member)*)
    (?P<repeat> [+*] | \{ (?P<least>[0-9]{1,4}) ,\} )
    (?(group)\)) (?(edge)\\b)""",
    re.VERBOSE,
)


class Tokens(NamedTuple):
    """A token is a whole run of `inside` characters, all `member`s, that is long enough."""

    inside: str
    member: str
    shortest: int


BETWEEN_SPACES = Tokens(r"\S", r"\S", 1)


def parse_token_pattern(pattern: object) -> Tokens | None:
    """None unless it is a run of one class of characters."""
    run = _RUN.fullmatch(pattern) if isinstance(pattern, str) else None
    if run:
        member, last = run["member"], int(run["least"] or run["repeat"] == "+")
        shortest = len(run["more"]) // len(member) + last
        if shortest and not run["edge"]:
            return Tokens(member, member, shortest)
        if shortest and _is_within_words(member):
            return Tokens(r"\w", member, shortest)
    return None


@cache
def _is_within_words(member: str) -> bool:
    """If not, a word boundary can lie inside a run."""
    if member == r"\w":
        return True
    codes = np.arange(sys.maxunicode + 1, dtype="<u4")
    return not re.search(rf"{member}(?<!\w)", codes.tobytes().decode("utf-32-le", "surrogatepass"))


def alphabet_for(preprocess: Callable[[str], str], tokens: Tokens, *, lowercase: bool) -> Alphabet:
    """scikit-learn's preprocessor works a character at a time, but for the final sigma.

    Stripping accents also reorders combining marks, but only those that it then drops.
    """
    inside, member = re.compile(tokens.inside), re.compile(tokens.member)
    return Alphabet(partial(_describe, preprocess, inside, member), lowercase)


def _describe(
    preprocess: Callable[[str], str],
    inside: re.Pattern[str],
    member: re.Pattern[str],
    character: str,
) -> tuple[bytes, bytes, int]:
    """What the character becomes, in UTF-8; each of those bytes' role in a token; its casing."""
    folded, roles = preprocess(character), b""
    for part in folded:
        role = 0
        if inside.match(part):
            role = IN_TOKEN if member.match(part) else IN_TOKEN | SPOILS_TOKEN
        roles += bytes([role]) * len(part.encode())
    return folded.encode(), roles, _casing(character)


def _casing(character: str) -> int:
    """Python does not tell these two properties, except by how it lowers a sigma that follows."""
    if f"{character}Σ".lower().endswith("ς"):
        return CASED
    return CASE_IGNORABLE if f"A{character}Σ".lower().endswith("ς") else 0
