# From the repository's root: docker build -f infra/images/cuda.Dockerfile -t turncue:0.1.0-cuda .
# Ray needs the same Python on every node, so this takes the CPU image's.
FROM python:3.11-slim-bookworm AS python

# DeepSpeed asks nvcc for its version when it is imported, which only a devel image has.
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04
ENV PIP_NO_CACHE_DIR=1 RAY_USAGE_STATS_ENABLED=0
# The head's Python may differ from this one in its patch number.
ENV RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
COPY --from=python /usr/local /usr/local
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libexpat1 libffi8 libsqlite3-0 \
    && rm -rf /var/lib/apt/lists/* \
    && ldconfig \
    && pip install torch==2.13.0
RUN --mount=target=/source sh /source/infra/images/install.sh
USER 1000:1000
WORKDIR /work
CMD ["turncue", "serve", "--host", "0.0.0.0", "--set", "device=cuda"]
