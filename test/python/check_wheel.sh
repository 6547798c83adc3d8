#!/usr/bin/env bash
# Checks an environment that has cucache installed and nothing else.
#
#   check_wheel.sh VENV
set -euo pipefail
venv=$(realpath "$1")
root=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"
unset LD_LIBRARY_PATH LD_PRELOAD

# Every library but the system's own must come from the environment.
system='/(ld-linux[^/]*|libc|libm|libdl|libpthread|librt|libgcc_s|libstdc\+\+|libz)\.so'
for binary in "$venv"/lib/*/site-packages/cucache/{bin,lib}/*; do
  if ldd "$binary" | grep '=>' | grep -vF "=> $venv/" | grep -vE "$system"; then
    echo "$binary needs the libraries above, which the wheel does not bring." >&2
    exit 1
  fi
done

"$venv/bin/cucache" replay "$root/bench/traces/torch-gpt2-train.csv.gz" | grep '^peak held'
"$venv/bin/cucache" report "$root/test/trace/snapshot.pickle" -o page.html 2>log || { cat log; exit 1; }
grep -q '<svg' page.html
# It must find its preload library, and pass the program's status on.
"$venv/bin/cucache" run -- sh -c 'grep -q libcucache-preload /proc/$$/maps' 2>log || { cat log; exit 1; }
# The preload library must in turn find the allocator, for a program that has a runtime.
runtimes=("$venv"/lib/*/site-packages/nvidia/cu*/lib/libcudart.so.*)
"$venv/bin/cucache" run --backend sim --report stdout -- "$venv/bin/python" -c \
  'import ctypes as c, sys; c.CDLL(sys.argv[1]); c.CDLL(None).cudaMalloc(c.byref(c.c_void_p()), c.c_size_t(1))' \
  "${runtimes[0]}" | grep '1 user call'
"$venv/bin/python" -c 'import cucache; assert cucache.stats().held_bytes == 0'
