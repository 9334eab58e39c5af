#!/usr/bin/env bash
# mpirun-local.sh MPIRUN RANKS COMMAND...: runs Open MPI ranks that talk through shared memory only.
set -euo pipefail
flags=(--host "localhost:$2" -n "$2" --bind-to none --mca pml ob1 --mca btl "self,sm")
[[ $EUID != 0 ]] || flags+=(--allow-run-as-root)
exec "$1" "${flags[@]}" "${@:3}"
