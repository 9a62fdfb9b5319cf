"""Naming the forms that we do not read, each with its way out."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from sparsewire.errors import ModelError
from sparsewire.model.forms.form import read_head
from sparsewire.model.forms.mlflow import FLAVORS, read_mlmodel
from sparsewire.model.forms.registry import is_model_file

_USE_A_SCRIPT = "load and call it in the model_fn and predict_fn of a code/inference.py"
_GIVE_THE_ORIGINAL = f"Give the model that it was exported from, or {_USE_A_SCRIPT}"
_SAVE_AGAIN = "Load it with XGBoost 3.0 or earlier, and call save_model('model.ubj')"
_SCRIPT = _USE_A_SCRIPT.capitalize()

# What it is, the pattern of its name, that of its first bytes, and the way out.
_FORMS: tuple[tuple[str, str | None, bytes | None, str], ...] = (
    ("an ONNX model", r"\.(onnx|ort)$", None, _GIVE_THE_ORIGINAL),
    ("a PMML model", r"\.pmml$", rb"\s*<.*<PMML\b|\s*<PMML\b", _GIVE_THE_ORIGINAL),
    ("a Core ML model", r"\.mlmodel$", None, _GIVE_THE_ORIGINAL),
    ("a Keras model", r"\.keras$", None, _SCRIPT),
    ("an HDF5 file, such as Keras saves", r"\.(h5|hdf5)$", rb"\x89HDF\r\n", _SCRIPT),
    ("a TensorFlow model", r"^saved_model\.pb$|\.tflite$", None, _SCRIPT),
    # A zip that begins with a pickle, or before PyTorch 1.6 a pickle of its magic number.
    (
        "a PyTorch model",
        r"\.(pt|pth|pt2)$",
        rb"PK\x03\x04.{26}[^/]*/data\.pkl|\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19",
        _SCRIPT,
    ),
    ("a safetensors file of weights", r"\.safetensors$", None, _SCRIPT),
    ("a fastText model", r"\.ftz$", rb"\xba\x16O/", _SCRIPT),
    ("a model of R", r"\.(rds|rdata)$", None, "Save its booster in the library's own format"),
    ("in XGBoost's old binary format", r"\.(bst|xgb)$|^xgboost-model$", rb"binf", _SAVE_AGAIN),
    (
        "a dump of a booster's trees",
        None,
        rb'booster\[0\]:|\[\s*\{\s*"nodeid"|\{\s*"name":\s*"tree",\s*"version"',
        "Save the booster with save_model, not dump_model",
    ),
)


def refuse_unsupported(folder: Path, paths: Iterable[Path]) -> None:
    """Raise if the folder, or one of these files in it, has such a form."""
    if (found := read_mlmodel(folder)) and found.file is None:
        raise ModelError(
            f"this is an MLflow model of the {found.flavor} flavor, and sparsewire reads only "
            f"{', '.join(FLAVORS)}. Log the estimator in one of those, or {_USE_A_SCRIPT}."
        )
    for path in filter(Path.is_file, paths):
        head = read_head(path)
        for what, name, magic, way_out in _FORMS:
            named = name and re.search(name, path.name.lower()) and not is_model_file(path)
            if named or (magic and re.match(magic, head, re.DOTALL)):
                raise ModelError(
                    f"{path.name} is {what}, which sparsewire does not read. {way_out}."
                )
