"""Made-up documents and tables of strings, whose words and categories follow Zipf's law."""

import string

import numpy as np
import pyarrow as pa

from sparsewire.workload import COLUMNS

WORDS = 50_000
SMALL_COLUMNS = (4, 12, 50, 250, 1_000, 8_000, 30_000)
CARDINALITIES = (*SMALL_COLUMNS, COLUMNS - sum(SMALL_COLUMNS))


def draw_ranks(random, kinds, count):
    return np.exp(random.uniform(0, np.log(kinds + 1), count)).astype(int) - 1


def spell_words():
    """Rare words are longer. A few have a capital, a comma or an accent."""
    random, words = np.random.default_rng(0), []
    sizes = 1 + random.poisson(0.55 * np.log(np.arange(WORDS) + 3))
    letters = iter(random.choice(list(string.ascii_lowercase), sizes.sum()))
    for rank, size in enumerate(sizes, 1):
        word = "".join(next(letters) for _ in range(size))
        word = word.title() if rank % 20 == 0 else word
        words.append(word + "é" * (rank % 301 == 0) + "," * (rank % 13 == 0))
    return np.array(words, object)


def make_documents(count, seed):
    """About 80 words each."""
    random, words = np.random.default_rng(seed), spell_words()
    sizes = 1 + random.gamma(3, 26.5, count).astype(int)
    drawn = words[draw_ranks(random, WORDS, sizes.sum())]
    return [" ".join(part) + "." for part in np.split(drawn, sizes.cumsum()[:-1])]


def make_names(count, seed):
    """Of firms: two or three words, and mostly a legal form."""
    random, words = np.random.default_rng(seed), spell_words()
    forms = random.choice(["", "Ltd", "Inc", "GmbH", "LLC", "Group", "Holdings"], count)
    drawn = words[draw_ranks(random, WORDS, 3 * count)].reshape(count, 3)
    named = zip(drawn, random.integers(2, 4, count), forms, strict=True)
    return [" ".join([*parts[:size], form]).strip() for parts, size, form in named]


def make_categories():
    return {
        f"column{at}": np.array(sorted(f"c{at}-{n * 7919:x}" for n in range(kinds)), object)
        for at, kinds in enumerate(CARDINALITIES)
    }


def make_table(categories, rows, seed):
    random = np.random.default_rng(seed)
    shuffled = {name: random.permutation(known) for name, known in categories.items()}
    return pa.table(
        {n: known[draw_ranks(random, len(known), rows)] for n, known in shuffled.items()}
    )
