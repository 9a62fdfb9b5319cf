"""SageMaker's runtime API, in front of real servers. moto's own gives only canned replies."""

from contextlib import ExitStack, contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import boto3

from sparsewire.jobs.server.connection import call
from sparsewire.jobs.server.process import serving


def describe_in_moto(name):
    """The archive and the variables that an endpoint was created with."""
    client = boto3.Session().client("sagemaker")
    config = client.describe_endpoint(EndpointName=name)["EndpointConfigName"]
    [variant] = client.describe_endpoint_config(EndpointConfigName=config)["ProductionVariants"]
    container = client.describe_model(ModelName=variant["ModelName"])["PrimaryContainer"]
    return container["ModelDataUrl"], container.get("Environment", {})


@contextmanager
def runtime(describe=describe_in_moto):
    """The URL for AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME."""

    @cache
    def start(name):
        return stack.enter_context(serving(*describe(name))).url

    class Front(BaseHTTPRequestHandler):
        def do_POST(self):
            url = start(self.path.split("/")[2])  # /endpoints/NAME/invocations
            body = self.rfile.read(int(self.headers["Content-Length"]))
            headers = {k: self.headers[k] for k in ("Content-Type", "Accept") if k in self.headers}
            with call(url, "POST", "/invocations", body=body, headers=headers, timeout=60) as reply:
                self.send_response(reply.status)
                self.send_header("Content-Type", reply.headers["Content-Type"])
                self.end_headers()
                self.wfile.write(reply.read())

    with ExitStack() as stack, HTTPServer(("127.0.0.1", 0), Front) as front:
        Thread(target=front.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{front.server_port}"
        finally:
            front.shutdown()
