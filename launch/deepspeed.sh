#!/usr/bin/env bash
# ZeRO stage 2 on every GPU of this node:  launch/deepspeed.sh RECIPE [key=value ...]
# torchrun starts the same run, with the same keys.
set -euo pipefail

exec deepspeed --master_port="${PORT:-29500}" --module msda_dist.train \
    engine.strategy=deepspeed engine.zero_stage=2 \
    engine.deepspeed_config="$(dirname "$0")/deepspeed.json" "$@"
