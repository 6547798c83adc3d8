#!/usr/bin/env bash
# One build must serve every CUDA runtime of its major version. This tries the
# oldest of NVIDIA's wheels, which docs/install.md says how to fetch.
#
# Usage: runtimes_test.sh STANDIN LIBRARY...    Exit status 77 is a skip.
set -Eeuo pipefail
standin=$(realpath "$1")
readonly standin newest=${CUCACHE_WHEELS:-}/nvidia oldest=${CUCACHE_OLDEST_WHEELS:-}/nvidia
shift
source=$(readlink -f "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2' ERR

if [[ ! -d $newest/cuda_runtime/lib || ! -d $oldest/cuda_runtime/lib || ! -d $oldest/cu13/lib ]]; then
  echo "skipped: set CUCACHE_WHEELS and CUCACHE_OLDEST_WHEELS as docs/install.md says"
  exit 77
fi
old_runtimes=$oldest/cuda_runtime/lib:$oldest/cu13/lib

# Whichever toolkit this build used, its libraries lack nothing there.
for library; do
  LD_LIBRARY_PATH=$old_runtimes ldd -r "$library" >"$work/loaded"
  grep -F "$oldest" "$work/loaded"
  if grep 'undefined symbol' "$work/loaded"; then false; fi
done

# What the last CUDA 12 has and the first lacks.
cd "$work"
exported() { nm -D --defined-only --without-symbol-versions --format=just-symbols "$1" | sort; }
comm -13 <(exported "$oldest/cuda_runtime/lib/libcudart.so.12") \
  <(exported "$newest/cuda_runtime/lib/libcudart.so.12") >later
grep -qx cudaGetDriverEntryPointByVersion later

# compile OBJECT FILE...: with the last CUDA 12's headers.
compile() {
  printf '#include "%s"\n' "${@:2}" |
    g++ -std=c++20 -Wall -Werror -DCUCACHE_HAVE_CUDA=1 -I"$source/allocator"{,/include} \
      -isystem"$newest"/cuda_{runtime,nvcc}/include -c -xc++ - -o "$1"
}
compile client.o "$source"/allocator/driver/{cuda/*,driver,toolkit}.cc "$source/test/driver/runtimes_client.cc"
compile wrapper.o "$source"/allocator/adapters/{intercept_*,wrap}.cc
if nm -u client.o wrapper.o | sed -n 's/^ *U \(__real_\)\?//p' | grep -xFf later; then false; fi

g++ client.o "$newest/cuda_runtime/lib/libcudart.so.12" -Wl,-z,now -o client
LD_LIBRARY_PATH=$old_runtimes ./client | grep '^loaded'

# That runtime needs a GPU to go further. So the same code runs over the
# stand-in, cut off from the later functions.
sed 's/.*/& missing_&/' later >renames
objcopy --redefine-syms=renames client.o
g++ client.o "$standin" -Wl,--unresolved-symbols=ignore-all,-z,lazy,--export-dynamic -o client
LD_LIBRARY_PATH=$(dirname "$standin") CUCACHE_SIM_DEVICES=2 ./client |
  grep -x 'loaded: stream on 1, mappings of 2097152'
