# For GPUs:  docker build -t msda-dist .
# For CPUs:  docker build -t msda-dist:cpu --build-arg BASE=ubuntu:24.04 \
#                --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cpu .
#
# Torch's wheels bring their own CUDA libraries. The devel image adds nvcc, for DeepSpeed.
# They need NVIDIA's driver 580 or later, and a GPU of compute capability 7.5 or more.
ARG BASE=nvidia/cuda:13.0.1-devel-ubuntu24.04
# hadolint ignore=DL3006
FROM ${BASE}

# torch.compile needs g++ and Python's headers, and KubeRay's probes need wget. Without the RDMA
# libraries, NCCL uses TCP even on InfiniBand. Old package versions are dropped, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates g++ python3-dev python3-venv wget ibverbs-providers libibverbs1 librdmacm1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 msda

ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1

# Both are empty by default, which leaves the index that pip is configured with.
ARG INDEX=
ARG TORCH_INDEX=${INDEX}
WORKDIR /opt/msda
COPY constraints.txt ./
# hadolint ignore=DL3013
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --constraint constraints.txt \
        ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch torchvision

# The dependencies have a layer of their own, which a change to our code does not rebuild.
COPY pyproject.toml LICENSE ./
COPY msda_dist/__init__.py ./msda_dist/
# `image,heic` adds HEIC, whose wheels are under the GPL.
ARG EXTRAS=image
# hadolint ignore=DL3013
RUN touch README.md \
    && pip install --no-cache-dir --constraint constraints.txt \
        ${INDEX:+--index-url "$INDEX"} ".[${EXTRAS}]" \
    && pip uninstall --yes msda-dist

COPY README.md ./
COPY shards ./shards
COPY tune ./tune
COPY msda_dist ./msda_dist
RUN pip install --no-cache-dir --no-deps ${INDEX:+--index-url "$INDEX"} .

# Its home takes the caches: weights, shards and compiled code.
USER 10001
WORKDIR /home/msda
ENV HOME=/home/msda
CMD ["msda", "doctor"]
