"""What people write for themselves: Flask with an input_fn on SDK v2's reader."""

import logging
import os

import joblib
from flask import Flask, request

from support.peers import sdk_decode

logging.disable(logging.INFO)  # the SDK prints where it looked for settings
app = Flask(__name__)
model = joblib.load(os.environ["MODEL_FILE"])


@app.get("/ping")
def ping():
    return ""


@app.post("/invocations")
def invocations():
    labels = model.predict(sdk_decode(request.get_data()))
    return "".join(f"{label}\n" for label in labels.tolist())


@app.post("/empty")
def empty():
    return str(len(request.get_data()))
