import random
import sys
import threading
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)

from sparsewire._native.kernels.alphabet import Alphabet
from sparsewire._native.kernels.counting import Counter
from sparsewire._native.kernels.vocabulary import Vocabulary
from sparsewire._native.kernels.weighting import weigh
from sparsewire.model.kernels import accelerate
from sparsewire.model.kernels.strings import arrow_behind, chunks_of, vocabulary_of
from support.kernels import (
    assert_same_bits,
    assert_same_refusal,
    native_twin,
    needs_plain_rounding,
    quietly,
    without,
)

pytestmark = needs_plain_rounding

PROSE = "\n\n".join(topics.values()).split("\n\n")[:400]  # Python's own manual
TRICKY = [
    *"abAB_19 .,'-\t\n\0\x1c\x7f\x85\xa0\xad\xb2\xdf\u0130\u0131\u01c5\u02b0\u0301\u0345",
    *"\u03a3\u03c3\u03c2\u0391\u0416\u1e9e\u2003\u2019\u2028\u212a\u2167\u3000\u4e2d\ud55c",
    *"\ufb01\ufdfa\ufeff\uff21\U00010400\U0001d400\U0001f600\U000e0100\U0010ffff",
    *(" the ", " And ", "  ", "x" * 23, "Y" * 70),
]
PATTERNS = [
    r"(?u)\b\w\w+\b",
    r"(?u)\b\w+\b",
    r"\w{1,}",
    r"\b(\w{3,})\b",
    r"\w\w*",
    r"\S+",
    r"[^,]+",
    r"[\w'-]{2,}",
    r"[a-zA-Z]+",
    r"\b[a-z]{2,}\b",
    r"(?u)\b[^\d\W][^\d\W]+\b",
]
LETTERS = Alphabet(lambda c: (c.encode(), b"\1" * len(c.encode()), 0), False)
TEXTS = ["The cat sat", "", "on thé mat. The END", "Москва 東京 cat", "cat cat cat"]


def assert_agrees(step, texts, given=None):
    twin, expected = native_twin(step), quietly(step.transform, texts)
    with without(type(step), "build_analyzer"):
        assert_same_bits(twin.transform(texts if given is None else given), expected)


def random_texts(chance):
    codes = [chance.randrange(17) << 16 | chance.randrange(1 << 16) for _ in range(4)]
    codes += [chance.randrange(0x3400) for _ in range(6)]
    pool = [*chance.sample(TRICKY, 14), *"aB  ", *(chr(c) for c in codes if c >> 11 != 0x1B)]
    sizes = [0, 1, 2, 5, 15, 16, 17, 31, 64, 65, 130, 700]
    return ["".join(chance.choices(pool, k=size)) for size in sizes] + ["a few words of plain text"]


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.full) for n in range(4, 40))]
)
def test_random_options_and_texts_from_every_plane(seed):
    chance = random.Random(seed)
    for _ in range(8):
        kind = chance.choice([CountVectorizer, TfidfVectorizer, HashingVectorizer])
        low = chance.choice([1, 1, 2, 3, 5])
        choices = {
            "analyzer": ["word", "word", "char", "char_wb"],
            "ngram_range": [(low, low), (low, low + 1), (low, low + 4)],
            "lowercase": [True, True, False],
            "strip_accents": [None, "ascii", "unicode"],
            "stop_words": [None, "english", ["a", "B", "ab"]],
            "token_pattern": PATTERNS,
            "binary": [False, False, True],
            "dtype": [np.float32, np.float64] + [np.int64, np.uint8] * (kind is CountVectorizer),
            "norm": [None, "l1", "l2"],
            "use_idf": [True, True, False],
            "sublinear_tf": [True, False],
            "alternate_sign": [True, False],
            "n_features": [1, 7, 2**10, 185_128, 2**20, 2**25, 2**31 - 2],
        }
        step, texts = kind(), random_texts(chance)
        step.set_params(**{n: chance.choice(choices[n]) for n in choices if hasattr(step, n)})
        quietly(
            step.fit, [*texts[::2], texts[-2][:300], "one, two, six, ten, red, hot, big, cat, dog"]
        )
        assert_agrees(step, texts)


@pytest.mark.parametrize("accents", [None, "unicode"])
@pytest.mark.parametrize("everything", [pytest.param(True, marks=pytest.mark.full), False])
def test_every_character_is_folded_and_split_as_python_does(accents, everything):
    if everything:  # that has any property: the random texts have the rest
        characters = map(chr, range(sys.maxunicode + 1))
        characters = [c for c in characters if unicodedata.category(c) not in ("Cs", "Cn", "Co")]
    else:  # the blocks that hold most cased letters, marks and spaces
        characters = [*map(chr, range(0x600)), *map(chr, range(0x1E00, 0x2200))]
    texts = [
        " ".join(f"a{c}b Σ{c} A{c}Σ AΣ{c}b" for c in characters[at : at + 64])
        for at in range(0, len(characters), 64)
    ]
    assert_agrees(HashingVectorizer(strip_accents=accents, token_pattern=r"\w+", norm=None), texts)


@pytest.mark.parametrize("portable", ["0", "1"])
@pytest.mark.parametrize(
    "step",
    [
        TfidfVectorizer(ngram_range=(1, 3), stop_words="english", sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), dtype=np.float32),
        TfidfVectorizer(analyzer="char", ngram_range=(1, 3), dtype=np.int64),
        HashingVectorizer(ngram_range=(1, 2)),
    ],
)
def test_real_prose(step, portable, monkeypatch):
    monkeypatch.setenv("SPARSEWIRE_PORTABLE", portable)
    assert_agrees(quietly(step.fit, PROSE[::3]), [*PROSE[:200], " ".join(PROSE)])


def test_rows_of_every_length_are_sorted():
    chance = random.Random(0)
    words = [f"w{n}" for n in range(400)]
    texts = [" ".join(chance.choices(words, k=k)) for k in [*range(300), 511, 512, 513, 1025, 5000]]
    for width in (50, 2**18, 2**20, 2**24, 2**30):
        assert_agrees(HashingVectorizer(n_features=width, norm=None), texts)


def test_terms_that_differ_in_one_byte_at_any_place_are_told_apart():
    terms = ["a" * size for size in range(1, 60, 2)] + ["a" * 15, "a" * 16, "a" * 24, "a\0"]
    near = [t[:at] + "b" + t[at + 1 :] for t in terms for at in range(len(t) + 1)]
    step = CountVectorizer(vocabulary=sorted(set(terms)), token_pattern=r"\S+")
    assert_agrees(step, [*terms, *near, "a\0\0", "aa", "a" * 61])


def padded(kind):
    return pa.array(["before", *TEXTS, "after"], kind)[1:-1]


CONTAINERS = {
    "tuple": lambda: tuple(TEXTS),
    "iterator": lambda: iter(TEXTS),
    "bytes": lambda: [text.encode() for text in TEXTS],
    "numpy strings": lambda: np.array(TEXTS),
    "numpy objects": lambda: np.array(TEXTS, object),
    "object Series": lambda: pd.Series(TEXTS, index=[4, 3, 2, 1, 0], dtype=object),
    "categorical Series": lambda: pd.Series(TEXTS, dtype="category"),
    "string Series": lambda: pd.Series(TEXTS, dtype="string[pyarrow]"),
    "ArrowDtype Series": lambda: pd.Series(TEXTS, dtype=pd.ArrowDtype(pa.string())),
    "sliced string": lambda: padded(pa.string()),
    "sliced large_string": lambda: padded(pa.large_string()),
    "chunked": lambda: pa.chunked_array([TEXTS[:1], [], [""], padded(pa.string())[2:]]),
    "dictionary": lambda: pa.array(TEXTS).dictionary_encode(),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_any_container_of_texts(name):
    assert_agrees(TfidfVectorizer().fit(TEXTS), TEXTS, CONTAINERS[name]())


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_arrows_bytes_are_read_in_place(kind):
    array = padded(kind)
    for given in (
        array,
        pa.chunked_array([array]),
        pd.Series(pd.arrays.ArrowExtensionArray(array)),
    ):
        ((data, _),) = chunks_of(arrow_behind(given))
        assert data.address == array.buffers()[2].address


@pytest.mark.parametrize(
    "bad",
    [
        "one text",
        np.array("one text"),
        5,
        [None],
        ["a", np.nan],
        ["a", 5],
        [b"\xff"],
        [b"\xed\xa0\x80"],
        [["a"]],
    ],
)
def test_bad_input_gets_scikit_learns_own_error(bad):
    step = TfidfVectorizer().fit(TEXTS)
    assert_same_refusal(native_twin(step).transform, step.transform, bad)


def test_a_null_is_never_taken_for_an_empty_text():
    twin = native_twin(TfidfVectorizer().fit(TEXTS))
    coded = pa.DictionaryArray.from_arrays([0, 1], ["a", None])
    for given in (pa.array(["a", None]), pd.Series(["a", None], dtype="string[pyarrow]"), coded):
        with pytest.raises(AttributeError, match="lower"):
            twin.transform(given)


@pytest.mark.parametrize(
    ("options", "texts"),
    [({}, ["cat \ud800 sat"]), ({"encoding": "latin-1"}, ["thé".encode()]), ({}, [])],
)
def test_what_the_kernel_cannot_read_is_left_to_the_step(options, texts):
    step = CountVectorizer(**options).fit([*TEXTS, "thã"])
    assert_same_bits(native_twin(step).transform(iter(texts)), step.transform(texts))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"input": "filename"}, "input='filename'"),
        ({"analyzer": list, "vocabulary": [1, 2]}, "not valid strings"),
    ],
)
def test_other_options_run_as_they_are(options, reason):
    step = CountVectorizer(**{"vocabulary": ["a"]} | options)
    twin, (note,) = accelerate(step)
    assert twin is step
    assert reason in note.reason


@pytest.mark.parametrize(
    "pattern",
    [r"\w+|\$", r"\b[\w']+\b", r"\w*", r"\w+?", r"\b\w+", r"(?a)\w+", r"\w{2,5}", r"(\w) \w"],
)
def test_any_other_token_pattern_is_matched_by_python(pattern):
    step = HashingVectorizer(token_pattern=pattern, ngram_range=(1, 2), strip_accents="unicode")
    assert_agrees(step, [*TEXTS, *PROSE[:20], "it's $5 'now'"])


@pytest.mark.parametrize("fitted_on", [np.float32, np.int64])
@pytest.mark.parametrize(
    "options", [{}, {"norm": "l1", "sublinear_tf": True}, {"norm": None}, {"use_idf": False}]
)
def test_tfidf_transformer(options, fitted_on):
    counts = CountVectorizer().fit_transform(PROSE[:50])
    step = TfidfTransformer(**options).fit(counts.astype(fitted_on))
    twin, counts = native_twin(step), counts.sorted_indices()
    signed = counts.astype(float)
    signed.data -= 2  # with stored zeros, as hashing leaves them
    for X in [counts.astype(t) for t in (np.float32, float, int, bool)] + [signed] * (not options):
        before, expected = X.copy(), step.transform(X)
        with without(sklearn.feature_extraction.text, "normalize"):
            assert_same_bits(twin.transform(X), expected)
        assert_same_bits(X, before)
    for X in (counts.toarray(), counts.tocsc()):
        assert_same_bits(twin.transform(X), step.transform(X))
    for X in (counts * np.nan, counts[:, :5], counts[:0]):
        assert_same_refusal(twin.transform, step.transform, X)


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="a later setting")
def test_the_output_follows_scikit_learns_sparse_interface():
    with sklearn.config_context(sparse_interface="sparray"):
        assert_agrees(TfidfVectorizer().fit(TEXTS), TEXTS)


def test_threads_share_one_twin_while_it_learns_characters():
    step = HashingVectorizer(analyzer="char")
    twin, texts = native_twin(step), ["".join(map(chr, range(0x100, 0x2000, n))) for n in (7, 9)]
    with ThreadPoolExecutor(4) as pool:
        for matrix in pool.map(twin.transform, [texts] * 8):
            assert_same_bits(matrix, step.transform(texts))


def test_other_threads_run_while_texts_are_counted():
    counter = Counter(LETTERS, unit="char", ngram_range=(1, 6), width=8)
    chunks, go, ran = chunks_of(arrow_behind(pa.array(PROSE))), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # from here on, a thread runs only if another lets go
    try:
        other.start()
        go.set()
        assert any(counter.count(chunks, np.int64) and ran for _ in range(500))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_an_interrupt_while_learning_characters_is_raised():
    def describe(character):
        if not character.isascii():
            raise KeyboardInterrupt
        return character.encode(), b"\1", 0

    counter = Counter(Alphabet(describe, False), unit="word", ngram_range=(1, 1), width=8)
    with pytest.raises(KeyboardInterrupt):
        counter.count([("é".encode(), np.array([0, 2]))], np.int64)


@pytest.mark.parametrize("offsets", [[0, 4], [-1, 2], [2, 1, 3], []])
def test_no_offset_is_trusted(offsets):
    counter = Counter(LETTERS, unit="word", ngram_range=(1, 1), width=8)
    offsets = np.int64(offsets)
    for read in (
        lambda: counter.count([(b"abc", offsets)], np.int64),
        lambda: vocabulary_of(["a"], [0]).find(b"abc", offsets),
        lambda: Vocabulary(b"abc", offsets, [0]),
    ):
        with pytest.raises(ValueError, match=r"offset|zero-size"):
            read()


@pytest.mark.parametrize(
    ("indices", "indptr"), [([0, 5], [0, 2]), ([-1, 0], [0, 2]), ([0, 1], [0, 3])]
)
def test_no_index_is_trusted(indices, indptr):
    with pytest.raises(ValueError, match=r"outside|does not fit"):
        weigh(np.ones(2), np.int32(indices), np.int32(indptr), np.ones(5), "l2", False)
