#!/usr/bin/env bash
# Usage: build.sh ENV_DIR BUILD_DIR
# Builds BUILD_DIR/g4timing against the Geant4 that ../build.sh installed in ENV_DIR.
set -euo pipefail
[ $# -eq 2 ] || { echo "usage: $0 ENV_DIR BUILD_DIR" >&2; exit 2; }
env_dir=$(realpath "$1")
export PATH="$env_dir/bin:$PATH"
cmake -S "$(dirname "$0")" -B "$2" -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH="$env_dir" \
  -DCMAKE_CXX_COMPILER="$env_dir/bin/c++"
cmake --build "$2"
