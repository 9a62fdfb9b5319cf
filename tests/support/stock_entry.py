"""The stock image's `serve` and its WSGI app, for the Python that scripts/test-stock installs.

AWS's sagemaker_sklearn_container is not on PyPI. For a script with a transform_fn it only joins
these parts of sagemaker-containers. The paths that are fixed there move into SAGEMAKER_BASE_DIR.
"""

import functools
import importlib
import logging
import os
from pathlib import Path

import numpy  # noqa: F401  (the image's master has it loaded before the script is installed)
from sagemaker_containers.beta.framework import env, server, transformer, worker

logging.basicConfig(level=logging.INFO)


@functools.cache
def make_app():
    name = env.ServingEnv().module_name
    script = importlib.import_module(name)
    hooks = transformer.Transformer(model_fn=script.model_fn, transform_fn=script.transform_fn)
    hooks.initialize()
    parameters = getattr(script, "execution_parameters_fn", None)
    return worker.Worker(hooks.transform, module_name=name, execution_parameters_fn=parameters)


def main(environ, start_response):
    return make_app()(environ, start_response)


def confine(base):
    buffers = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = " ".join(f"{kind}_temp_path {base}/{kind};" for kind in buffers)
    template = Path(server.nginx_config_template_file).read_text()
    for fixed, own in {
        "/tmp/": f"{base}/",
        "listen ": "listen 127.0.0.1:",
        "include /etc/nginx/mime.types;": paths,
    }.items():
        assert fixed in template
        template = template.replace(fixed, own)
    (base / "nginx.template").write_text(template)
    server.nginx_config_template_file = str(base / "nginx.template")
    server.nginx_config_file = str(base / "nginx.conf")
    server.UNIX_SOCKET_BIND = f"unix:{base}/gunicorn.sock"


if __name__ == "__main__":
    confine(Path(os.environ["SAGEMAKER_BASE_DIR"]))
    server.start(env.ServingEnv().framework_module)
