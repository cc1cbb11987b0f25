#!/bin/sh
# Runs every check on this machine's GPUs. README.md describes them.
here=$(dirname "$(readlink -f "$0")")
PYTHONPATH=$here exec python3 -B -m gpu_checks --programs "$here" "$@"
