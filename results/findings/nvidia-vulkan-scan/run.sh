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

device=${REPRO_DEVICE-'NVIDIA H200'}
printf 'Looking for %s (--device TEXT picks another, and --device "" any)\n' "$device"
tool=${CC:-cc}
need "$tool"
cp "$here/kernel.inc" "$work" || exit 2
# The SPIR-V is what was tested. If you edit its source, that is compiled in its place.
if [ "$(cd "$here" && sha256sum <kernel.comp)" != "1d083fbe9aa2f8504bcf7df875b3b793b2e61a37e22dbedf0f58049242f220c4  -" ]; then
    need "${GLSLC:-glslc}"
    # shellcheck disable=SC2016 # The shader's options are text.
    "${GLSLC:-glslc}" '-fshader-stage=compute' '--target-env=vulkan1.2' -mfmt=c "$here/kernel.comp" -o "$work/kernel.inc" ||
        cannot_tell "kernel.comp did not build"
fi
# lavapipe takes its subgroup size from this, and its cache may hold code for another size.
export LP_NATIVE_VECTOR_WIDTH=1024 MESA_SHADER_CACHE_DISABLE=true
"$tool" -std=gnu11 -w -O1 -ffp-contract=off -I "$work" -c "$here/repro.c" -o "$work/repro.o" ||
    cannot_tell "repro.c did not build"
"$tool" "$work/repro.o" -l:libvulkan.so.1 -lm -o "$work/repro" || cannot_tell "libvulkan1 is not installed"
set -- "$work/repro" "$device"

limit=${REPRO_TIMEOUT:-90}
timeout --foreground -k 2 "$limit" "$@"
status=$?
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
