#!/usr/bin/env bash
# Run this on each node, with NODE_RANK from 0 to NODES-1 and node 0's address as HEAD:
#   NODES=2 NODE_RANK=0 HEAD=node0 launch/several_nodes.sh RECIPE [key=value ...]
set -euo pipefail

exec msda launch --nnodes="${NODES:?set NODES}" --node_rank="${NODE_RANK:?set NODE_RANK}" \
    --master_addr="${HEAD:?set HEAD}" --master_port="${PORT:-29500}" \
    --nproc_per_node="${GPUS:-8}" "$@"
