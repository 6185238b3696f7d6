# For GPUs:  docker build -t msda-dist .
# For CPUs:  docker build -t msda-dist:cpu --build-arg BASE=ubuntu:24.04 \
#                --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cpu .
#
# Torch's wheels bring their own CUDA libraries. The devel image adds nvcc, for DeepSpeed.
ARG BASE=nvidia/cuda:13.0.1-devel-ubuntu24.04
# hadolint ignore=DL3006
FROM ${BASE}

# torch.compile needs g++ and Python's headers, and KubeRay's probes need wget.
# Ubuntu drops old package versions, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates g++ python3-dev python3-venv wget \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1

ARG TORCH_INDEX=https://pypi.org/simple
WORKDIR /opt/msda
COPY constraints.txt ./
# hadolint ignore=DL3013
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --constraint constraints.txt --index-url "$TORCH_INDEX" torch torchvision

COPY pyproject.toml README.md LICENSE ./
COPY shards ./shards
COPY tune ./tune
COPY msda_dist ./msda_dist
# A RayJob is submitted through the server in ray[default].
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt ".[all]" "ray[default]" \
    && useradd --create-home --uid 10001 msda

# Its home takes the caches: weights, shards and compiled code.
USER 10001
WORKDIR /home/msda
ENV HOME=/home/msda
CMD ["msda", "doctor"]
