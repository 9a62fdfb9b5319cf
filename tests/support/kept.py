"""Answers with reasons, a marked row, and kept columns of every type."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from sparsewire.results.predictions import Predictions, with_failures
from sparsewire.results.reasons import Reasons

MOMENT = dt.datetime(2024, 3, 31, 1, 30, 0, 123456)
KEPT = pa.table(
    {
        "shop": ['=a, "b"\n', "", None],
        'é "x"\u2028': [2**63 - 1, None, -1],
        "float": pa.array([0.1, float("inf"), None], pa.float32()),
        "flag": [True, None, False],
        "day": [dt.date(2024, 2, 29), None, dt.date(1900, 1, 1)],
        "moment": pa.array([MOMENT, None, MOMENT], pa.timestamp("ns")),
        "zoned": pa.array([MOMENT, MOMENT, None], pa.timestamp("us", "Europe/Paris")),
        "time": [MOMENT.time(), None, dt.time()],
        "wait": [dt.timedelta(days=-1, microseconds=1), None, dt.timedelta()],
        "price": [Decimal("-1.10"), None, Decimal("0.00")],
        "blob": [b"\xfb\x00", b"", None],
        "size": pa.array(pd.Categorical(["S", None, "L"], ["S", "M", "L"], ordered=True)),
        "tags": [["a", None], [], None],
        "nested": [{"on": dt.date(2024, 1, 1), "raw": [b"\xff"]}, None, {"on": None, "raw": []}],
        "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
        "nothing": pa.nulls(3),
    }
)
REASONS = [[{"feature": 'plan="basic"', "weight": 1.5}, {"feature": "é", "weight": -0.1}], [], []]
IDS = np.array(["007", "b", "c"], object)


def answers(kept=KEPT):
    good = Predictions(
        np.array(["not spam", "Spam"]),
        np.array([[0.1, 0.2, 0.7], [0.5, 0.25, 0.25]], np.float32),
        classes=np.array(["Spam", "not spam", "spam"]),
        reasons=Reasons.of_lists(REASONS[::2]),
    )
    return replace(with_failures(good, {1: "no text"}, IDS), kept=kept)
