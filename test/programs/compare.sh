#!/usr/bin/env bash
# Runs a program alone, under `cucache run` and wrapped. Each must succeed and
# print the same, and cucache must have served some of its calls.
#
# Usage: compare.sh CUCACHE PLAIN WRAPPED
set -euo pipefail
cucache=$1 plain=$2 wrapped=$3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$plain" | tee "$scratch/alone"

same() {
  echo "== CUCACHE_FREE_MODE=$mode $*"
  rm -f "$scratch"/*.json
  CUCACHE_FREE_MODE=$mode CUCACHE_REPORT=$scratch/%p.json "$@" | diff "$scratch/alone" -
  grep -q '"malloc_calls": [1-9]' "$scratch"/*.json
}

for mode in wait deferred; do
  same "$cucache" run -- "$plain"
  same "$wrapped"
done
