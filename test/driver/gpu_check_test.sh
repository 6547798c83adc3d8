#!/usr/bin/env bash
# Runs gpu-check over the stand-in. Usage: gpu_check_test.sh GPU_CHECK BUILD_DIR
set -euo pipefail
unset LD_LIBRARY_PATH # The pack must be enough.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'cat "$work"/log; echo "failed at line $LINENO"' ERR

expect_status() {
  local expected=$1 status=0
  shift
  "$work/moved pack/gpu-check" --from "$work/moved pack" --out "$work/out" "$@" \
    >"$work/log" 2>&1 || status=$?
  [[ $status == "$expected" ]] || {
    cat "$work/log"
    echo "exit status $status, expected $expected"
    exit 1
  }
}

"$1" --pack "$work/pack" --build "$2" --only contract-cuda >"$work/log" 2>&1
mv "$work/pack" "$work/moved pack"

expect_status 0 --standin
grep -q 'SIMULATED' "$work/out/summary.txt"
grep -q '^ok .*contract-cuda' "$work/out/summary.txt"
grep -q '^pitch_of_1_byte: 512$' "$work/out/probes-simulated.txt"

CUCACHE_STANDIN_ERROR=35 expect_status 3 --standin
grep -q 'no GPU' "$work/log"

expect_status 2 --standin --only no-such-job

# A stand-in whose cudaFree waits plays a GPU that differs from the simulator.
cp "$work/moved pack"/standin/libcudart.* "$work/moved pack/cuda"
CUCACHE_STANDIN_FREE_WAITS=1 expect_status 0
grep -q 'SIMULATED' "$work/out/summary.txt"
[[ $(<"$work/out/differences.txt") == '  free_waits: GPU 1; simulator 0' ]]

echo 'exit 1' >"$work/moved pack/jobs/test-broken.sh"
expect_status 1 --standin
grep -q '^FAILED .*broken' "$work/out/summary.txt"
