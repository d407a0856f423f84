#!/bin/sh
#SBATCH --job-name foldfuzz-merge
#SBATCH --requeue
#SBATCH --open-mode append
#SBATCH --output merge-%j.log
#SBATCH --mail-type FAIL
# Joins an array's shards into a night of the campaign, as `submit` starts it. It fails, and so
# Slurm sends mail, if a finding is new or the night could not check all that it should.
set -u
foldfuzz=$1 campaign=$2 array=$3

# The status is kept, so that a merge which is requeued as it ends makes no second night.
if [ ! -s "$array.status" ]; then
    "$foldfuzz" merge "$array"/* --campaign "$campaign" >"$array.txt"
    status=$?
    cat "$array.txt"
    case $status in 0 | 1 | 3) echo "$status" >"$array.status" ;; *) exit "$status" ;; esac
    grep -qE '^could not check: (missing|unfinished) shards' "$array.txt" || rm -r -- "$array" "$array"-*.log
    rm -- "$array.txt"
fi
exit "$(cat "$array.status")"
