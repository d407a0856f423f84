#!/bin/sh
# Builds and runs the reproducer beside this script.
# Exits 1 when the fault shows, 0 when it does not, and 2 when it cannot tell.
# REPRO_DEVICE picks a device by a part of its name. REPRO_TIMEOUT is a limit in seconds.
cannot_tell() { echo "Cannot tell: $1." >&2; exit 2; }
need() { command -v "$1" >/dev/null || cannot_tell "$1 is not installed"; }

here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd) || exit 2
work=$(mktemp -d) || cannot_tell "there is no temporary folder"
trap 'rm -rf "$work"' EXIT
trap 'exit 2' HUP INT TERM
# shellcheck disable=SC3045 # Every common sh has -c, and a crash should leave no core file.
ulimit -c 0
need timeout

tool=${CXX:-$(command -v c++ || command -v clang++ || echo c++)}
need "$tool"
bin=$(dirname "$(command -v "$tool")")
PATH=$PATH:$bin
"$tool" -std=c++17 -w -ffp-contract=off "$here/repro.cpp" '-O1' '-lclblast' '-lOpenCL' -o "$work/repro" ||
    cannot_tell "repro.cpp did not build"

limit=${REPRO_TIMEOUT:-90}
timeout --foreground -k 2 "$limit" "$work/repro"
status=$?
case $status in
    0 | 1 | 2) exit "$status" ;;
    124) cannot_tell "no result within $limit s" ;;
    # SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
    13[2-6] | 139) echo "The fault showed: the program died of SIG$(kill -l "$status")."; exit 1 ;;
    *) cannot_tell "the program ended with status $status" ;;
esac
