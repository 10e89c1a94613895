# From the repository's root: docker build -f infra/images/ascend.Dockerfile -t turncue:0.1.0-ascend .
# Choose the CANN release and chip that match the nodes' driver and torch-npu 2.13.
ARG CANN_IMAGE=ascendai/cann:9.2.0-910b-ubuntu22.04-py3.11
# hadolint ignore=DL3006
FROM ${CANN_IMAGE}
ENV PIP_NO_CACHE_DIR=1 RAY_USAGE_STATS_ENABLED=0
# The head's Python may differ from this one in its patch number.
ENV RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
# torch-npu needs torch's CPU build.
ARG TORCH_INDEX
RUN pip install torch==2.13.0 --index-url "${TORCH_INDEX:?give an index that has the CPU build of torch}"
RUN --mount=target=/source sh /source/infra/images/install.sh ,ascend
# KubeRay replaces the image's entry point with bash, which reads this file.
ENV BASH_ENV=/usr/local/Ascend/ascend-toolkit/set_env.sh
USER 1000:1000
WORKDIR /work
CMD ["turncue", "serve", "--host", "0.0.0.0", "--set", "device=npu"]
