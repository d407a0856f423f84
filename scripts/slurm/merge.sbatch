#!/bin/sh
#SBATCH --job-name foldfuzz-merge
#SBATCH --requeue
#SBATCH --open-mode append
#SBATCH --output merge-%j.log
#SBATCH --mail-type FAIL
# Joins an array's shards into a night of the campaign, as `submit` starts it. It fails, and so
# Slurm sends mail, if a finding is new or a shard did not come to its end.
set -u
foldfuzz=$1 campaign=$2 array=$3

# The status is kept, so that a merge which is requeued as it ends makes no second night.
if [ ! -s "$array.status" ]; then
    "$foldfuzz" merge "$array"/* --campaign "$campaign" >"$array.txt"
    status=$?
    cat "$array.txt"
    [ "$status" -le 1 ] || exit "$status"
    if grep -qE '^attention: (missing|unfinished) shards' "$array.txt"; then
        [ "$status" -eq 1 ] || status=3
        echo "$status" >"$array.status"
    else
        echo "$status" >"$array.status"
        rm -r -- "$array" "$array"-*.log
    fi
    rm -- "$array.txt"
fi
exit "$(cat "$array.status")"
