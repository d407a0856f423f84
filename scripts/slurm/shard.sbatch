#!/bin/sh
#SBATCH --job-name foldfuzz
#SBATCH --requeue
#SBATCH --open-mode append
#SBATCH --output %A-%a.log
#SBATCH --signal B:TERM@60
# One shard of a night, as `submit` starts it. A requeued task goes on where it stopped.
set -u
foldfuzz=$1 campaign=$2 shards=$3
mkdir -p "$SLURM_ARRAY_JOB_ID"

"$foldfuzz" campaign "$campaign" --seed "$SLURM_ARRAY_JOB_ID" --shard "$SLURM_ARRAY_TASK_ID/$shards" \
    --out "$SLURM_ARRAY_JOB_ID/$SLURM_ARRAY_TASK_ID" --resume &
child=$!
# Slurm warns only this shell of the time limit.
trap 'kill -s TERM "$child" 2>/dev/null' TERM
while :; do
    wait "$child"
    status=$?
    kill -0 "$child" 2>/dev/null || break
done

# Findings are for the merge to report, once.
[ "$status" -eq 1 ] || exit "$status"
