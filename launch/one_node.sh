#!/usr/bin/env bash
# One node, one rank per GPU:  launch/one_node.sh RECIPE [key=value ...]
set -euo pipefail

# After SIGTERM, the time that ranks get to finish a step and save. torch 2.11 always gives 30.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-90}

exec torchrun --standalone --local_addr=127.0.0.1 --nproc_per_node="${GPUS:-8}" \
    --max_restarts="${RESTARTS:-3}" -m msda_dist.train "$@"
