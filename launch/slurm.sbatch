#!/usr/bin/env bash
# sbatch launch/slurm.sbatch RECIPE [key=value ...]
#
# Slurm requeues the job when it is pre-empted or a node fails. Near the time limit, this script
# has the run save and requeues it. Each time, the same command continues the run.
#SBATCH --job-name=msda
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@180
#SBATCH --open-mode=append
set -uo pipefail

# After SIGTERM, the time that ranks get to finish a step and save. torch 2.11 always gives 30.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=90
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

out_of_time=false
# Without --batch or --full, scancel signals the job's steps and spares this script.
trap 'out_of_time=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

# In the background, because a shell runs no trap while it waits for a foreground command.
# shellcheck disable=SC2016  # Each node expands its own SLURM_NODEID.
srun bash -c 'exec torchrun --node_rank="$SLURM_NODEID" "$@"' torchrun \
    --nnodes="$SLURM_NNODES" --nproc_per_node="${GPUS:-gpu}" \
    --master_addr="$head" --master_port="${PORT:-$((20000 + SLURM_JOB_ID % 10000))}" \
    -m msda_dist.train "$@" &
step=$!
wait "$step"
status=$?

if $out_of_time; then
    wait "$step"
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
