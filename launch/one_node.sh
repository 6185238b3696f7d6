#!/usr/bin/env bash
# One node, one rank per GPU:  launch/one_node.sh RECIPE [key=value ...]
set -euo pipefail

exec msda launch --standalone --local_addr=127.0.0.1 --nproc_per_node="${GPUS:-8}" \
    --max_restarts="${RESTARTS:-3}" "$@"
