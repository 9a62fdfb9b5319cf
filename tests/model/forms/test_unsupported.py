"""Forms that we do not read, and MLmodel files. No library of theirs is needed."""

import zipfile

import joblib
import pytest
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from sparsewire.model.archive import describe
from sparsewire.model.package.manifest import ModelInfo
from support.models import NAMES, X
from support.server import model_folder

MODEL = LogisticRegression().fit(X, NAMES)


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("model.onnx", b"\x08\x08\x12\x08skl2onnx", "an ONNX model"),
        ("model.xml", b'<?xml version="1.0"?>\n<PMML version="4.4">', "a PMML model"),
        ("model.keras", b"PK\x03\x04", "a Keras model"),
        ("model.pkl", b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
        ("model.pt", b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "a PyTorch model"),
        ("saved_model.pb", b"\x08\x01", "a TensorFlow model"),
        ("xgboost-model", b"\0\0\0?\x0c\0\0\0", "in XGBoost's old binary format"),
    ],
)
def test_a_form_is_named(name, content, what, tmp_path):
    (tmp_path / name).write_bytes(content)
    for given in (tmp_path / name, tmp_path):
        for use in (sw.load, describe):
            with pytest.raises(sw.ModelError, match=f"{name} is {what}"):
                use(given)


def test_a_zip_of_pytorch_is_named_unless_a_script_loads_it(tmp_path):
    with zipfile.ZipFile(tmp_path / "weights.bin", "w") as archive:
        archive.writestr("weights/data.pkl", b"")
    with pytest.raises(sw.ModelError, match=r"PyTorch.*model_fn"):
        describe(tmp_path)
    model_folder(tmp_path, script="def model_fn(folder): ...")
    assert describe(tmp_path).hooks == ("model_fn",)


def test_a_pickle_is_read_whatever_its_name_and_its_neighbours(tmp_path):
    joblib.dump(MODEL, tmp_path / "model.h5")
    (tmp_path / "model.onnx").write_bytes(b"\x08\x08")
    assert (sw.load(tmp_path).predict(X) == MODEL.predict(X)).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("flavors: {python_function: {}, pytorch: {}}", "of the pytorch flavor"),
        ("flavors: {python_function: {}}", "of the python_function flavor"),
        ("flavors: {sklearn: {pickled_model: gone.pkl}}", "gone.pkl, which is not in its folder"),
        ("flavors: {sklearn: {pickled_model: ../m.pkl}}", "not in its folder"),
        ("flavors: [", "MLmodel file is damaged"),
        ("", "MLmodel file is damaged"),
    ],
)
def test_mlflow_folders_that_are_refused(text, message, tmp_path):
    (model_folder(tmp_path, MODEL) / "MLmodel").write_text(text)
    for use in (sw.load, describe):
        with pytest.raises(sw.ModelError, match=message):
            use(tmp_path)


@pytest.mark.parametrize(
    ("version", "extra", "expected"),
    [
        ("3.0.5", (), ("xgboost-cpu==3.0.5",)),
        ("2.0.3", (), ("xgboost==2.0.3",)),
        ("3.0.5", ("xgboost>=3",), ("xgboost==3.0.5", "xgboost>=3")),
    ],
)
def test_an_image_gets_the_cpu_build_of_xgboost(version, extra, expected):
    info = ModelInfo(versions={"xgboost": version}, extra_requirements=extra)
    assert info.requirements == expected
