# The inference image. `sparsewire image build MODEL` builds this same file with the model's own
# Python and container/model-requirements.txt. The base may be any Debian with Python 3.11.4 or later.
ARG BASE_IMAGE=public.ecr.aws/docker/library/python:3.12-slim

FROM ${BASE_IMAGE} AS runtime
# Boosting libraries need OpenMP's runtime, and do not all bring their own.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb


FROM runtime AS builder
ARG PIP_INDEX_URL
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# Debian's own Python keeps its headers in a package. The official images include them.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
        $(test "$(command -v python3)" = /usr/bin/python3 && echo libpython3-dev) \
    && python3 -m venv /opt/venv

WORKDIR /build
COPY container/requirements.txt container/
RUN /opt/venv/bin/pip install --no-deps --requirement container/requirements.txt

COPY pyproject.toml setup.py README.md LICENSE ./
COPY serve serve
COPY src src
RUN /opt/venv/bin/pip wheel --no-deps --wheel-dir wheels .

# Where the model needs another version of something pinned above, pip changes it here, within
# the bounds that our wheel declares. Its extras let a worker write an LMDB, and read from GCS.
COPY container/model-requirements.txt container/
RUN /opt/venv/bin/pip install "$(echo wheels/*.whl)[lmdb,gcs]" \
        --requirement container/model-requirements.txt \
    && /opt/venv/bin/pip check


FROM runtime
COPY --from=builder /opt/venv /opt/venv
# This catches libraries that were not built for each other. It also leaves the standard library's
# bytecode, which the official images lack and every start would otherwise compile.
RUN /opt/venv/bin/python -c "import pyarrow.parquet, sklearn.svm, sparsewire_serve.app"
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1 SPARSEWIRE_IN_IMAGE=1
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
EXPOSE 8080
# No USER: SageMaker expects root. No init process either, so SIGTERM reaches the server itself.
ENTRYPOINT ["/opt/venv/bin/python", "-P", "-m", "sparsewire_serve"]
CMD ["serve"]
