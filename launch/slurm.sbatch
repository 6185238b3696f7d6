#!/usr/bin/env bash
# sbatch launch/slurm.sbatch RECIPE [key=value ...]
#
# Slurm requeues the job when it is pre-empted or a node fails. Near the time limit, this script
# has the run save and requeues it. Each time, the same command continues the run.
#
# On pre-emption, two steps and a save have only the cluster's KillWait, which is often 30 s.
# On CPUs:  GPUS=RANKS_PER_NODE sbatch --gpus-per-node=0 launch/slurm.sbatch ...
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

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

out_of_time=false
# Without --batch or --full, scancel signals the job's steps and spares this script.
trap 'out_of_time=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1
# Slurm ends the job once this script ends, which must not be before the run has saved.
trap : TERM

# In the background, because a shell runs no trap while it waits for a foreground command.
# Some versions of srun do not inherit --cpus-per-task.
# shellcheck disable=SC2016  # Each node expands its own SLURM_NODEID.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \
    bash -c 'exec msda launch --node_rank="$SLURM_NODEID" "$@"' launch \
    --nnodes="$SLURM_NNODES" --nproc_per_node="${GPUS:-gpu}" \
    --master_addr="$head" --master_port="${PORT:-$((20000 + SLURM_JOB_ID % 10000))}" "$@" &
step=$!
# A signal ends a wait, and the step goes on.
while wait "$step"; status=$?; kill -0 "$step" 2>/dev/null; do :; done

if $out_of_time && ((status != 0)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
