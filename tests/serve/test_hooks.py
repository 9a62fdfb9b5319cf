"""The public hooks outside our server: alone, under the toolkit, and on the stock stack."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from sagemaker_inference.transformer import Transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sparsewire as sw
from sparsewire.model.archive import lay_out
from sparsewire_serve import Handler, handler, input_fn, model_fn, output_fn, predict_fn
from support.common import assert_same_matrix, random_csr
from support.server import JSONLINES, RECORDIO, TFRECORD, model_folder

X = random_csr()
MODEL = LogisticRegression().fit(X, np.arange(50) % 3 * 1.0)
IDS = [f"id-{n}" for n in range(50)]
LINES = [
    {"id": n, "predicted_label": label} for n, label in zip(IDS, MODEL.predict(X), strict=True)
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(handler, "_loaded", handler._Loaded())
    return str(model_folder(tmp_path, MODEL))


def lines(body):
    return [json.loads(line) for line in body.splitlines()]


@pytest.mark.parametrize("kind", [RECORDIO, TFRECORD])
def test_the_hooks_in_a_row(folder, kind):
    model = model_fn(folder)
    data = input_fn(bytearray(sw.encode(X, kind, ids=IDS)), kind)
    assert type(data) is sp.csr_matrix
    assert_same_matrix(data, X)
    prediction = predict_fn(data, model)
    np.testing.assert_array_equal(prediction, MODEL.predict(X), strict=True)
    body, content_type = output_fn(prediction, JSONLINES)
    assert (lines(body), content_type) == (LINES, JSONLINES)


def test_the_hooks_order_named_columns(folder, tmp_path):
    import pandas as pd

    frame = pd.DataFrame(X.toarray()).rename(columns=str)
    model = LogisticRegression().fit(frame, np.arange(50) % 3)
    sw.write(frame.iloc[:, ::-1], tmp_path / "named.npz")
    data = input_fn((tmp_path / "named.npz").read_bytes(), "application/x-npz")
    np.testing.assert_array_equal(predict_fn(data, model), model.predict(frame))


def test_the_loaded_model_gives_libsvm_its_width(folder, monkeypatch):
    with pytest.raises(sw.DataError, match="SPARSEWIRE_INDEX_BASE"):
        input_fn("0 1:1", "text/libsvm")
    monkeypatch.setenv("SPARSEWIRE_INDEX_BASE", "1")
    with pytest.raises(sw.DataError, match="SPARSEWIRE_N_FEATURES"):
        input_fn("0 1:1", "text/libsvm")
    model_fn(folder)
    assert input_fn("0 1:1", "text/libsvm").shape == (1, 40)


def test_rows_with_records_set_aside_are_for_our_predict_fn_only(folder, monkeypatch):
    monkeypatch.setenv("SPARSEWIRE_ON_ERROR", "mark")
    model = model_fn(folder)
    data = input_fn(sw.encode(X[:2]) + sw.encode(X[:1, :39]) + sw.encode(X[:2]), RECORDIO)
    with pytest.raises(sw.DataError, match=r"record 2: .* sparsewire_serve\.predict_fn"):
        model.predict(data)  # four answers for five records would shift the last two
    assert list(predict_fn(data, model).errors) == [2]


@pytest.mark.parametrize("dense", [False, True])
def test_a_script_may_change_our_matrix_in_place_or_drop_it(folder, dense):
    body = sw.encode(-X.toarray() if dense else -X, ids=IDS)
    data = input_fn(body, RECORDIO)
    data *= -1
    assert lines(output_fn(predict_fn(data, MODEL), JSONLINES)[0]) == LINES
    input_fn(body, RECORDIO)
    assert lines(output_fn(np.zeros(3), JSONLINES)[0]) == [{"score": 0}] * 3


def test_model_fn_loads_what_only_the_scripts_own_hooks_can_use(folder, tmp_path):
    texts = ["late goal", "rates rise"]
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, ["a", "b"])
    model = model_fn(model_folder(tmp_path / "text", pipeline))
    assert predict_fn(texts, model).tolist() == ["a", "b"]
    assert model_fn(model_folder(tmp_path / "parts", {"threshold": 2})) == {"threshold": 2}


class Layout:
    n_features_in_ = 40

    def predict(self, X):
        return np.full(X.shape[0], sp.issparse(X))


def test_predict_fn_keeps_the_layout_that_the_archive_records(folder, tmp_path):
    lay_out(folder, tmp_path / "laid-out", input_layout="dense", load=False)
    model_fn(str(tmp_path / "laid-out"))
    assert not predict_fn(X, Layout()).any()


def test_a_vector_is_one_row_only_for_a_model_with_a_width():
    isotonic = IsotonicRegression().fit([1, 2, 3], [2, 4, 6])
    assert predict_fn(np.array([1.0, 3.0]), isotonic).tolist() == [2, 6]
    assert predict_fn(X[0].toarray()[0], MODEL).tolist() == MODEL.predict(X[0]).tolist()


def test_ids_are_attached_only_to_their_own_requests_answers():
    data = input_fn(sw.encode(X, ids=IDS), RECORDIO)
    with pytest.raises(sw.ModelError, match="49 answers for 50 rows"):
        output_fn(np.zeros(49), JSONLINES)
    data = input_fn(sw.encode(X, ids=IDS), RECORDIO)
    del data  # that request failed, and the script decodes the next one by itself
    assert lines(output_fn(np.zeros(50), JSONLINES)[0]) == [{"score": 0}] * 50


def test_under_the_toolkits_transformer(folder):
    transformer = Transformer(Handler())

    def invoke(body, content_type, accept):
        reply = {"code": 200}
        headers = {"Content-Type": content_type, "Accept": accept}
        context = SimpleNamespace(
            system_properties={"model_dir": folder},
            request_processor=[SimpleNamespace(get_request_properties=lambda: headers)],
            set_response_content_type=lambda _, value: reply.update(type=value),
            set_response_status=reply.update,
        )
        [reply["body"]] = transformer.transform([{"body": bytearray(body)}], context)
        return SimpleNamespace(**reply)

    for kind in (RECORDIO, TFRECORD):
        reply = invoke(sw.encode(X, kind, ids=IDS), kind, JSONLINES)
        assert (reply.code, reply.type, lines(reply.body)) == (200, JSONLINES, LINES)
    row = X[0].toarray()
    reply = invoke(",".join(map(str, row[0])).encode(), "text/csv", "*/*")
    assert json.loads(reply.body) == MODEL.predict(row).tolist()
    cut = invoke(sw.encode(X)[:-1], RECORDIO, JSONLINES)
    assert (cut.code, cut.body.startswith("record 49")) == (400, True)
    assert invoke(sw.encode(X[:, :39]), RECORDIO, JSONLINES).code == 400
    assert invoke(b"x", "image/png", JSONLINES).code == 415
    assert invoke(sw.encode(X), RECORDIO, "image/png").code == 406


def test_the_hooks_need_nothing_of_the_server_or_the_client(folder, tmp_path):
    (tmp_path / "rows").write_bytes(sw.encode(X, ids=IDS))
    program = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys("flask gunicorn isal click boto3".split()))
        from sparsewire_serve import input_fn, model_fn, output_fn, predict_fn
        model = model_fn(".")
        data = input_fn(open("rows", "rb").read(), {RECORDIO!r})
        sys.stdout.buffer.write(output_fn(predict_fn(data, model), {JSONLINES!r})[0])
    """
    assert lines(subprocess.check_output([sys.executable, "-c", program], cwd=folder)) == LINES


@pytest.mark.slow
def test_input_fn_on_the_stock_stack(old_python, tmp_path):
    for name in ("recordio", "tfrecord"):
        (tmp_path / name).write_bytes(sw.encode(X, name, ids=IDS))
    program = f"""if True:
        import sys
        absent = "flask gunicorn isal rich click cloudpickle"  # or too old, there
        sys.modules.update(dict.fromkeys(absent.split()))
        import google.protobuf, scipy.sparse as sp
        from sparsewire_serve import input_fn, output_fn
        assert google.protobuf.__version__.startswith("3.20.")
        for name, kind in (("recordio", {RECORDIO!r}), ("tfrecord", {TFRECORD!r})):
            X = input_fn(open(name, "rb").read(), kind)
            assert type(X) is sp.csr_matrix
            sp.save_npz(name, X)
            assert output_fn(X.getnnz(axis=1), "text/csv")[0].startswith(b"id-0,")
    """
    subprocess.run([old_python, "-c", program], cwd=tmp_path, check=True)
    for name in ("recordio", "tfrecord"):
        assert_same_matrix(sp.load_npz(tmp_path / f"{name}.npz"), X)
