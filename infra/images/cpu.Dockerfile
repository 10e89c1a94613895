# From the repository's root: docker build -f infra/images/cpu.Dockerfile -t turncue:0.1.0 .
FROM python:3.11-slim-bookworm
ENV PIP_NO_CACHE_DIR=1 RAY_USAGE_STATS_ENABLED=0
# The head's Python may differ from this one in its patch number.
ENV RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
# An index that has torch's CPU build saves 3 GB. Without one, pip takes its usual build.
ARG TORCH_INDEX=""
RUN env ${TORCH_INDEX:+"PIP_INDEX_URL=$TORCH_INDEX"} pip install torch==2.13.0
RUN --mount=target=/source sh /source/infra/images/install.sh
USER 1000:1000
WORKDIR /work
CMD ["turncue", "serve", "--host", "0.0.0.0"]
