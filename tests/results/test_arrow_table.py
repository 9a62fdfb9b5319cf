"""Answers come back from an Arrow table as they were, also through an IPC stream."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparsewire.errors import DataError
from sparsewire.results.predictions import Predictions, concat_predictions, with_failures
from sparsewire.results.table import (
    from_arrow,
    read_errors,
    read_ids,
    to_arrow,
    with_errors,
    with_kept,
)
from support import kept
from support.answers import (
    IDS,
    KINDS,
    answers,
    assert_same_output,
    assert_same_predictions,
    marked,
)


def sent(predictions):
    table = to_arrow(predictions).replace_schema_metadata({"receipt": "{}"})
    table.validate(full=True)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=7)
    return pa.ipc.open_stream(sink.getvalue().to_pybytes()).read_all()


@pytest.mark.parametrize("kind", KINDS)
def test_every_output_comes_back_with_its_type(kind):
    for whole in [make(kind, ids) for make in (answers, marked) for ids in IDS]:
        table = sent(whole)
        assert_same_predictions(from_arrow([table]), whole)
        assert_same_predictions(from_arrow([table.slice(3, 3)]), whole[3:6])
        assert_same_predictions(from_arrow([sent(whole[:0])]), whole[:0])
        assert read_errors(table) == whole.errors
        assert_same_output(read_ids(table), whole.ids)


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_in_which_every_row_failed_may_lack_columns(kind):
    good, lost = answers(kind, "text ids"), with_failures(None, {0: "a", 1: "b"})
    parts = [lost, good[:1], good[1:1], good[1:], lost]
    assert_same_predictions(from_arrow(map(sent, parts)), concat_predictions(parts))


def test_no_batches_give_no_rows_and_two_jobs_are_refused():
    assert len(from_arrow([])) == 0
    with pytest.raises(DataError, match="mixed"):
        from_arrow([sent(KINDS["int64"]), sent(KINDS["unicode"])])


@pytest.mark.parametrize("labels", [np.array([b"\xff,", b"a"]), np.array(["\ud800", None], object)])
def test_labels_that_are_not_unicode(labels):
    whole = Predictions(labels, np.eye(2), classes=labels)
    assert_same_predictions(from_arrow([sent(whole)]), whole)


def test_arrays_are_writable():
    found = from_arrow([sent(answers("even list", "integer ids")[:3])])
    assert all(array.flags.writeable for array in (found.ids, *found.scores, *found.classes))


def test_a_block_of_scores_is_one_column():
    wide = Predictions(scores=np.zeros((2, 20_000)), classes=np.arange(20_000))
    assert to_arrow(wide).column_names == ["score", "error"]


@pytest.mark.parametrize("rows", [slice(None), slice(1, 2), slice(0)])
def test_kept_columns_and_reasons(rows):
    whole = kept.answers(kept.KEPT.append_column("error", kept.KEPT["flag"]))[rows]
    found = from_arrow([sent(whole)])
    assert found.kept.equals(whole.kept) and found.reasons == whole.reasons
    pd.testing.assert_frame_equal(found.to_pandas(), whole.to_pandas())


def test_new_error_texts_and_kept_columns():
    table = with_kept(with_errors(sent(kept.answers()), {1: "why"}), pa.table({"id": [1, 2, 3]}))
    found = from_arrow([table])
    assert (found.errors, found.kept.to_pydict()) == ({1: "why"}, {"id": [1, 2, 3]})
    assert found.ids.tolist() == kept.IDS.tolist()
    with pytest.raises(ValueError, match="marked rows"):
        with_errors(table, {0: "why"})


NO_PANDAS = """
import sys, numpy as np
from sparsewire.results.predictions import Predictions, with_failures
from sparsewire.results.table import from_arrow, to_arrow
good = Predictions(np.array(["a", "b"]), np.eye(2), classes=np.array(["a", "b"]))
from_arrow([to_arrow(with_failures(good, {1: "why"}, np.arange(3)))])
sys.exit("pandas" in sys.modules)
"""


def test_pandas_is_not_imported():
    assert subprocess.run([sys.executable, "-c", NO_PANDAS]).returncode == 0
