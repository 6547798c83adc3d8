#!/bin/bash
# Whole programs, on the backend that the environment gives.
#   programs_test.sh at-exit PROGRAM | devices CUCACHE
set -u
program=$2
failures=0

# expect STATUS TEXT [ARGUMENT...]: leaves what the program said in $said.
expect() {
  local status=$1 text=$2
  shift 2
  said=$("$program" "$@" 2>&1)
  local got=$?
  if [[ $got != "$status" || $said != *"$text"* ]]; then
    printf 'line %s: wanted status %s and "%s", got %s and:\n%s\n' \
      "${BASH_LINENO[0]}" "$status" "$text" "$got" "$said"
    failures=$((failures + 1))
  fi
}

if [[ $1 == at-exit ]]; then
  CUCACHE_REPORT=stderr expect 0 "no block is still live"
  if [[ $said == *"still live:"* || $said == *"cucache: "* ]]; then
    echo "$said"
    exit 1
  fi
  exit $((failures > 0))
fi

export CUCACHE_BACKEND=sim CUCACHE_SIM_DEVICES=3 CUCACHE_SIM_CAPACITY=2GiB
expect 0 "backend: sim" devices
expect 0 "2    2.00 GiB    2.00 GiB" devices
expect 0 "chosen: 0, 1" devices --include other,SIMULATED --min-free 1GiB --count 2
expect 0 '"name": "Simulated device"' devices --unique-names --json
python3 -c 'import json, sys
said = json.load(sys.stdin)
assert said["chosen"] == [0], said
assert [(d["index"], d["total_bytes"]) for d in said["devices"]][2] == (2, 2 << 30), said
' <<<"$said" || failures=$((failures + 1))
CUCACHE_BACKEND=cuda expect 0 '"backend": "sim"' devices --backend sim --json

expect 2 "2: Simulated device, 2.00 GiB: its name is excluded" devices --exclude device
expect 2 "only 2.00 GiB is free" devices --min-free 3GiB
expect 2 "4 devices are wanted" devices --count 4
expect 2 "--count: '0' is not" devices --count 0
expect 2 "--min-free:" devices --min-free lots
expect 2 "--include: 'a,' has an empty name" devices --include a,
expect 2 "is not auto, cuda or sim" devices --backend opencl
exit $((failures > 0))
