#!/bin/sh
# Builds and runs the reproducer beside this script.
# Exits 1 when the fault shows, 0 when it does not, and 2 when it cannot tell.
# `--device TEXT` tries another device, by a part of its name. REPRO_TIMEOUT is a limit in seconds.
cannot_tell() { echo "Cannot tell: $1." >&2; exit 2; }
need() { command -v "$1" >/dev/null || cannot_tell "$1 is not installed"; }

case "$# ${1-}" in
    "0 ") ;;
    "2 --device") export REPRO_DEVICE="$2" ;;
    *) cannot_tell "the only flag is --device TEXT" ;;
esac
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd) || exit 2
work=$(mktemp -d) || cannot_tell "there is no temporary folder"
trap 'rm -rf "$work"' EXIT
trap 'exit 2' HUP INT TERM
# shellcheck disable=SC3045 # Every common sh has -c, and a crash should leave no core file.
ulimit -c 0
need timeout

device=Oclgrind
tool=${CC:-cc}
need "$tool"
"$tool" -std=gnu11 -w -O1 -ffp-contract=off -DCL_TARGET_OPENCL_VERSION=200 -c "$here/repro.c" -o "$work/repro.o" ||
    cannot_tell "repro.c did not build; it needs CL/cl.h"
combine() { "$tool" "$work/repro.o" "$1" -lm -o "$work/repro"; }
combine -l:libOpenCL.so.1 2>/dev/null || combine -lOpenCL || cannot_tell "libOpenCL is not installed"
cd "$here" || exit 2
set -- "$work/repro" "$device"

limit=${REPRO_TIMEOUT:-90}
need oclgrind
timeout --foreground -k 2 "$limit" oclgrind --data-races --max-errors 2000000000 --max-wgsize 4096 --local-mem-size 1048576 \
    "$@" >"$work/log" 2>&1
status=$?
head -n 40 "$work/log"
# The tool's exit status says nothing, and unused memory is no fault.
if sed 's/^=* //' "$work/log" | grep -Eq \
    -e '^(Read|Write)-write data race' \
    -e '^(Error|Warning|ERROR|WARN):.*(Race reported|Potential .* hazard)' \
    -e '^(Work-group divergence|Barrier error)' \
    -e '^Work-item finished without waiting' \
    -e '^(Invalid memory .* not aligned|Unaligned|Misaligned)' \
    -e '^Invalid (__[a-z]+__ )?read' \
    -e '^Invalid (__[a-z]+__ )?write' \
    -e '^Invalid (__[a-z]+__ )?atomic' \
    -e '^Index .* exceeds static array size' \
    -e '^Uninitialized __[a-z]+__ memory' \
    -e '^(Uninitialized (value written to global|address|index|mask)|Controlflow depends on uninit)' \
    -e '^(Out-of-range|Illegal address)'
then
    echo "The fault showed: oclgrind reported it."
    exit 1
fi
if grep -Eq '^(=+ (Error|Fatal|Internal)|OCLGRIND FATAL)' "$work/log"; then
    cannot_tell "oclgrind failed"
fi
case $status in
    0) echo "The fault did not show." ;;
    1) echo "The fault showed."; exit 1 ;;
    2) exit 2 ;;
    124) cannot_tell "no result within $limit s" ;;
    134) cannot_tell "the program aborted" ;;
    # SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
    13[2-6] | 139) echo "The fault showed: the program died of SIG$(kill -l "$status")."; exit 1 ;;
    *) cannot_tell "the program ended with status $status" ;;
esac
