#!/bin/sh
# What the three images share, after each has installed its own torch. The argument adds extras, as in ",ascend".
set -eu
apt-get update
# DeepSpeed compiles its kernels on first use, and KubeRay's own probes call wget.
apt-get install --yes --no-install-recommends g++ wget
rm -rf /var/lib/apt/lists/*
cp -r /source /tmp/source
pip install --constraint /source/constraints.txt "/tmp/source[train,serve,postgres${1:-}]"
rm -rf /tmp/source
useradd --non-unique --uid 1000 --no-create-home --home-dir /work turncue
install -d -o 1000 -g 1000 /work
