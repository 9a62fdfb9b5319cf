"""Pipelines that start from text, tables or dicts, and data for them with nulls and surprises."""

import json
from functools import cache

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from support.models import texts


def customers(count, seed, *, surprises=False):
    """As pandas reads them from a file. With `surprises`, some categories are new."""
    random = np.random.default_rng(seed)

    def pick(known, new=(), gaps=False):
        values = [*known, *(new if surprises else ())]
        cells = [values[at] for at in random.integers(len(values), size=count)]
        return [np.nan if gaps and row % 7 == 5 else cell for row, cell in enumerate(cells)]

    body, topics = texts(count, seed)
    frame = pd.DataFrame(
        {
            "key": np.arange(count) + 1000,
            "body": body,
            "plan": pick(["basic", "pro", 'a, "b"'], ["gold"], gaps=True),
            "code": pick(["007", "7", "012", "300"], ["0007"]),
            "zone": pick([2000, 2001, 2002], [1999]),
            "member": pick([True, False]),
            "body mass": np.where(
                np.arange(count) % 9 == 4, np.nan, random.integers(99, size=count) / 4
            ),
            "visits": random.integers(9, size=count),
            "day": pd.Timestamp("2024-02-26")
            + pd.to_timedelta(random.integers(9, size=count), "D"),
        }
    )
    signal = (topics == "news") * 1 + (frame.code == "007") + (frame.zone == 2001) + frame.member
    signal += frame.plan.isna() * 1 + (frame.day.dt.day_of_week > 4)
    return frame, np.where(signal > 1, "stay", "leave")


TRAIN, LABELS = customers(160, 0)
NEW = customers(40, 1, surprises=True)[0]


def lowered(documents):
    return [document.lower() for document in documents]


def stripped(series):
    return series.fillna("").str.strip()


def spelled(frame):
    return frame.astype(str)


def with_weekday(frame):
    return frame.assign(weekday=pd.to_datetime(frame["day"]).dt.day_name())


def word_flags(documents):
    return [dict.fromkeys(document.split(), 1) for document in documents]


class Pick(TransformerMixin, BaseEstimator):
    """A first step that records nothing of what it was fitted on."""

    def __init__(self, columns):
        self.columns = columns

    def fit(self, X, y=None):
        self.fitted_ = True
        return self

    def transform(self, X):
        return X[self.columns]


def _hot():
    return OneHotEncoder(handle_unknown="ignore")


def _pipe(*steps):
    steps = [step if hasattr(step, "fit") else FunctionTransformer(step) for step in steps]
    return make_pipeline(*steps, LogisticRegression(max_iter=500))


def _columns(*branches, **options):
    return make_column_transformer(*branches, **options)


def _mixed():
    return _columns(
        (TfidfVectorizer(), "body"),
        (_hot(), ["plan", "code", "zone", "member"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), ["body mass", "visits"]),
    )


def _threshold():
    return model_selection.FixedThresholdClassifier(_pipe(TfidfVectorizer()), threshold=0.4)


def _booster(library):
    if library == "lightgbm":
        return __import__(library).LGBMClassifier(
            n_estimators=9, min_child_samples=3, min_data_per_group=3, verbose=-1
        )
    return __import__(library).XGBClassifier(n_estimators=9, enable_categorical=True)


def as_text(frame):
    return frame["body"].tolist()


def as_series(frame):
    return frame["body"]


def as_is(frame):
    return frame


def as_dicts(frame):
    rows = frame[["plan", "code", "visits", "member"]].to_dict("records")
    return [{key: value for key, value in row.items() if value == value} for row in rows]


def as_categories(frame):
    names = ["plan", "code", "zone"]
    kinds = {name: pd.CategoricalDtype(TRAIN[name].dropna().unique()) for name in names}
    seen = {name: frame[name].where(frame[name].isin(kinds[name].categories)) for name in names}
    return frame[["body mass", *names]].assign(**seen).astype(kinds)


def only(*names):
    return lambda frame: frame[list(names)]


def unnamed(frame):
    return frame[["code", "plan", "visits"]].to_numpy(dtype=object)


# Each pipeline, and what its user gives it of a frame of customers.
TEXT = {
    "tfidf": (lambda: _pipe(TfidfVectorizer(ngram_range=(1, 2))), as_text),
    "hashing": (lambda: _pipe(HashingVectorizer(n_features=256)), as_series),
    "union": (
        lambda: _pipe(make_union(TfidfVectorizer(), CountVectorizer(analyzer="char"))),
        as_text,
    ),
    "search": (
        lambda: model_selection.GridSearchCV(
            _pipe(CountVectorizer()), {"logisticregression__C": [2]}, cv=2
        ),
        as_series,
    ),
    "calibrated": (lambda: CalibratedClassifierCV(_pipe(TfidfVectorizer()), cv=2), as_text),
    "voting": (
        lambda: VotingClassifier(
            [("a", _pipe(TfidfVectorizer())), ("b", _pipe(lowered, CountVectorizer()))],
            voting="soft",
        ),
        as_text,
    ),
    "one-vs-rest": (lambda: OneVsRestClassifier(_pipe(TfidfVectorizer())), as_text),
    "own-tokenizer": (lambda: _pipe(CountVectorizer(analyzer=str.split)), as_text),
    "own-list-step": (lambda: _pipe(lowered, TfidfVectorizer()), as_text),
    "own-series-step": (lambda: _pipe(stripped, TfidfVectorizer()), as_series),
    "text-to-dicts": (lambda: _pipe(word_flags, DictVectorizer()), as_text),
}
if hasattr(model_selection, "FixedThresholdClassifier"):
    TEXT["threshold"] = (_threshold, as_text)

TABLES = {
    "mixed": (lambda: _pipe(_mixed()), as_is),
    "mixed-calibrated": (lambda: CalibratedClassifierCV(_pipe(_mixed()), cv=2), as_is),
    "one-column": (lambda: _pipe(_columns((TfidfVectorizer(), "body"))), only("body")),
    "encoder-first": (lambda: _pipe(_hot()), only("code", "plan", "zone")),
    "days": (lambda: _pipe(_hot()), only("day", "code")),
    "spelled": (lambda: _pipe(spelled, _hot()), only("zone", "member", "code")),
    "spelled-branch": (
        lambda: _pipe(
            _columns(
                (
                    make_pipeline(FunctionTransformer(spelled), _hot()),
                    ["member", "zone", "body mass"],
                ),
                remainder="passthrough",
            )
        ),
        only("visits", "zone", "member", "body mass"),
    ),
    "imputed": (
        lambda: _pipe(
            _columns(
                (make_pipeline(SimpleImputer(strategy="most_frequent"), _hot()), ["plan", "code"]),
                (SimpleImputer(), make_column_selector(dtype_include=float)),
            )
        ),
        as_is,
    ),
    "union-of-columns": (
        lambda: _pipe(
            make_union(
                _columns((CountVectorizer(), 1)),
                _columns(
                    (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), ["code"])
                ),
            )
        ),
        as_is,
    ),
    "own-date-step": (lambda: _pipe(with_weekday, _columns((_hot(), ["weekday", "code"]))), as_is),
    "own-selectors": (
        lambda: _pipe(
            make_union(
                make_pipeline(Pick("body"), TfidfVectorizer()),
                make_pipeline(Pick(["code", "plan"]), _hot()),
            )
        ),
        as_is,
    ),
    "numbers-with-nulls": (lambda: _pipe(SimpleImputer()), only("body mass", "visits")),
    "unnamed": (lambda: _pipe(_columns((_hot(), [0, 1]), remainder="passthrough")), unnamed),
    "dicts": (lambda: _pipe(DictVectorizer()), as_dicts),
}
BOOSTERS = {
    "lightgbm": (lambda: _booster("lightgbm"), as_categories),
    "xgboost": (lambda: _booster("xgboost"), as_categories),
}


@cache
def fitted(name):
    """The pipeline, and its own probabilities for NEW."""
    make, given = (TEXT | TABLES | BOOSTERS)[name]
    model = make().fit(given(TRAIN), LABELS == "stay" if name in BOOSTERS else LABELS)
    return model, model.predict_proba(given(NEW))


def records(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso"))


def lines(items):
    return "".join(json.dumps(item) + "\n" for item in items).encode()


# A frame as the body of a request, by its Content-Type.
BODIES = {
    "application/json": lambda frame: json.dumps(records(frame)).encode(),
    "application/jsonlines": lambda frame: lines(records(frame)),
    "text/csv; header=present": lambda frame: frame.to_csv(index=False).encode(),
    "application/x-parquet": lambda frame: frame.to_parquet(),
}
FILES = {
    "parquet": lambda frame, path: frame.to_parquet(path, row_group_size=9),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: path.write_bytes(lines(records(frame))),
}


def columns_for(name):
    """What a user's file holds: spare columns too, and in another order, where names allow it."""
    if name in TEXT:
        return NEW[["key", "body"]]
    if name == "dicts":
        return NEW.drop(columns="day")
    return NEW[["code", "key", "plan", "visits"]] if name == "unnamed" else NEW[NEW.columns[::-1]]
