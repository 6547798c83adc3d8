#!/usr/bin/env bash
# Rehearses gpu-check over the stand-in, from a pack that was carried away.
#
# Usage: gpu_check_test.sh GPU_CHECK BUILD_DIR [PATTERN]
set -euo pipefail
unset LD_LIBRARY_PATH # The pack must be enough.
build=$(readlink -f "$2")
source=$(readlink -f "$(dirname "$1")/..")
work=$(mktemp -d)
pack="$work/empty folder/pack"
trap 'rm -rf "$work"' EXIT
trap 'cat "$work"/log; echo "failed at line $LINENO"' ERR

# Where the system lets us, the build and the source are hidden as well.
hide=()
if unshare -rm mount -t tmpfs none "$build" 2>/dev/null && [[ $work != "$source"/* ]]; then
  # shellcheck disable=SC2016  # The inner shell expands them.
  hide=(unshare -rm bash -c 'mount -t tmpfs none "$0" && mount -t tmpfs none "$1" && exec "${@:2}"'
    "$build" "$source")
fi

expect_status() {
  local expected=$1 status=0
  shift
  rm -rf "$work/out" "$work/results"
  (cd "$work" && "${hide[@]}" "$pack/gpu-check" --out out "$@") >"$work/log" 2>&1 || status=$?
  [[ $status == "$expected" ]] || {
    cat "$work/log"
    echo "exit status $status, expected $expected"
    exit 1
  }
  [[ ! -d $work/out ]] || tar -C "$work" -xzf "$work/out/results.tar.gz"
}

if ! "$1" --pack "$work/pack" --build "$build" --only "${3:-.}" >"$work/log" 2>&1; then
  grep 'the build is not finished' "$work/log"
  exit 77
fi
mkdir "$work/empty folder"
tar -C "$work" -c pack --remove-files | tar -C "$work/empty folder" -x
(($(du -sbL "$pack" | cut -f1) < 25 << 20))
if grep -rF -e "$build" -e "$source" "$pack/jobs"; then false; fi

expect_status 0 --standin
cat "$work/log"
[[ $(ls "$work/out") == $'results.tar.gz\nsummary.txt' ]]
cmp "$work/out/summary.txt" "$work/results/summary.txt"
grep -q '^SIMULATED' "$work/out/summary.txt"
grep -q '^ok .*contract-cuda' "$work/out/summary.txt"
grep -q '^pitch_of_1_byte: 512$' "$work/results/probes-simulated.txt"
grep -q '^# SIMULATED' "$work/results/prices.txt"
[[ $(grep -c '^[a-z]' "$work/results/prices.txt") == 29 ]]
for job in "$pack"/jobs/*-test-verify-*.sh; do
  name=$(basename "$job" .sh)
  [[ $(grep -c '^CORRUPT' "$work/results/${name#*-}.log") == 2 ]]
done

CUCACHE_STANDIN_ERROR=35 expect_status 3 --standin
grep -q 'no GPU' "$work/log"

expect_status 2 --standin --only no-such-job

# A job that cannot notice a planted fault fails, and so does one that is corrupt.
verify=$pack/data/tools/probe/verify/run.sh
echo "exec '$verify' true" >"$pack/jobs/00-test-bad-blind.sh"
echo "exec '$verify' bash -c 'exit 3'" >"$pack/jobs/00-test-bad-corrupt.sh"
expect_status 1 --standin --only test-bad
grep -q '^FAILED .*bad-blind' "$work/out/summary.txt"
grep -q 'FAILED to notice the planted fault: ordering' "$work/out/summary.txt"
grep -q '^FAILED .*bad-corrupt' "$work/out/summary.txt"

# A stand-in whose cudaFree waits plays a GPU that differs from the simulator.
cp "$pack"/standin/libcudart.* "$pack/cuda"
CUCACHE_SIM_DEVICES=2 CUCACHE_STANDIN_FREE_WAITS=1 expect_status 0 --only contract-cuda
grep -q '^SIMULATED' "$work/out/summary.txt"
grep -q '^ *free_waits: GPU 1; simulator 0$' "$work/out/summary.txt"
if grep -v '^free_' "$work/results/differences.txt"; then false; fi
