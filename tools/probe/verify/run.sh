#!/usr/bin/env bash
# Runs a verifying job on every source, where it must pass. Then it runs the job
# with each fault planted, where its kernels must find the damage.
#
# Usage: run.sh COMMAND...
set -uo pipefail
readonly corrupt=3 attempts=3
failed=0

for settings in \
  "CUCACHE_SOURCE=segments" \
  "CUCACHE_SOURCE=mapped" \
  "CUCACHE_SOURCE=mapped CUCACHE_MEMORY_FACTOR=1.02" \
  "CUCACHE_SOURCE=direct" \
  "CUCACHE_PREFER=overlap" \
  "CUCACHE_LONG_LIVED_STREAMS=1"; do
  echo "== $settings"
  read -ra variables <<<"$settings"
  env "${variables[@]}" "$@" || {
    echo "FAILED with $settings: exit status $?"
    failed=1
  }
done

# Whether a race does damage is a matter of timing, hence the attempts.
for fault in ordering overlap; do
  echo "== planted fault: $fault"
  for ((attempt = 0; attempt < attempts; ++attempt)); do
    "$@" "$fault"
    (($? != corrupt)) || continue 2
  done
  echo "FAILED to notice the planted fault: $fault"
  failed=1
done
exit "$failed"
