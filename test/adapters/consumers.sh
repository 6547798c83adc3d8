#!/usr/bin/env bash
# Builds the programs in clients/ outside the tree, as users would, and runs
# them over the stand-in. The manual's commands are lines of this file.
#
# Usage: consumers.sh CASE BUILD_DIR TOOLKIT CUDA_LIBDIR
# The last two are empty in a build without CUDA. Exit status 77 is a skip.
#
# shellcheck disable=SC2046,SC2086  # pkg-config's output is meant to be split.
set -Eeuo pipefail
readonly case=$1 build=$2 toolkit=${3:-} cuda_libdir=${4:-}
here=$(dirname "$(readlink -f "$0")")
source=$(readlink -f "$here/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2' ERR
cp -r "$here"/clients/. "$work"
cp -r "$source/tools/standin/kaldi" "$work"
cd "$work"
unset LD_LIBRARY_PATH "${!CUCACHE_SIM@}" "${!CUCACHE_STANDIN@}" CUCACHE_FREE_MODE

backend=sim
if [[ -n $toolkit ]]; then
  backend=cuda
  export PATH=$toolkit/bin:$PATH CPATH=$toolkit/include:$toolkit/include/cccl
  export LIBRARY_PATH=$cuda_libdir
fi

skip() {
  echo "skipped: $*"
  exit 77
}

need() {
  for tool; do command -v "$tool" >/dev/null || skip "$tool is not installed"; done
}

# Builds and runs against what is installed under $1.
use_prefix() {
  need pkg-config g++
  PKG_CONFIG_PATH=$(dirname "$(find "$1" -name cucache.pc)")
  export PKG_CONFIG_PATH
  libdir=$(pkg-config --variable=libdir cucache)
  includedir=$(pkg-config --variable=includedir cucache)
  CMAKE_PREFIX_PATH=$(pkg-config --variable=prefix cucache)
  export CMAKE_PREFIX_PATH
}

# Installs the build once for each run of `meson test`, which is our parent.
use_installed() {
  local stage=$build/test/adapters/installed parent
  parent=$(cut -d' ' -f1,22 "/proc/$PPID/stat")
  (
    flock 9
    [[ $(cat "$stage/parent" 2>/dev/null) != "$parent" ]] || exit 0
    rm -rf "$stage"
    meson install -C "$build" --no-rebuild --quiet --destdir "$stage"
    find "$stage" -name '*.pc' -exec sed -i -E "s|^(\w+)=/|\1=$stage/|" {} +
    echo "$parent" >"$stage/parent"
  ) 9>"$stage.lock"
  use_prefix "$stage"
}

use_command() {
  use_installed
  [[ -x $CMAKE_PREFIX_PATH/bin/cucache ]] || skip "the command is not built"
  PATH=$CMAKE_PREFIX_PATH/bin:$PATH
}

# run BLOCKS COMMAND...: the report must show that many blocks taken and freed.
run() {
  rm -f report.json
  LD_LIBRARY_PATH=$build/tools/standin${libdir:+:$libdir} CUCACHE_BACKEND=$backend \
    CUCACHE_STANDIN_STRICT=1 CUCACHE_REPORT=report.json "${@:2}" || return
  for key in malloc_calls free_calls; do
    local count
    count=$(grep -o "\"$key\": *[0-9]*" report.json | awk -F: '{ n += $2 } END { print n }')
    [[ $count == "$1" ]] || {
      echo "$2: the report has $count $key, not $1"
      return 1
    }
  done
}

loads() { readelf -d "$1" | grep "NEEDED.*$2" >/dev/null; }
lacks() { ! loads "$@"; }

# A repository with the files as they are now, committed or not.
snapshot() {
  need git
  git -C "$source" ls-files --error-unmatch meson.build &>/dev/null ||
    skip "the source is not a git checkout"
  git init -q origin
  git -C "$source" ls-files -z --cached --others --exclude-standard |
    tar -C "$source" --null --ignore-failed-read -T - -c | tar -C origin -x
  git -C origin add -A
  git -C origin -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false \
    commit -qm snapshot
}

# minimal_options PREFIX: sets `minimal` to what builds only the library, at -O0.
minimal_options() {
  # Clang does that in half GCC's time.
  if command -v clang++ >/dev/null; then export CXX=clang++; fi
  minimal=(--buildtype=plain "-D$1toolkit=$toolkit")
  [[ -n $toolkit ]] || minimal+=("-D$1cuda=disabled")
  for part in matrix command tests benchmarks; do minimal+=("-D$1$part=disabled"); done
}

# Where pip put NVIDIA's header packages.
wheels() {
  echo "${CUCACHE_WHEELS:-$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')}/nvidia"
}

case_libraries() {
  need readelf nm gcc
  use_installed
  readelf -d "$libdir/libcucache.so" | grep 'SONAME.*libcucache\.so\.[0-9]'
  nm -DC --defined-only "$libdir/libcucache.so" | cut -d' ' -f3- >exported
  grep -x cucacheMalloc exported
  if [[ -n $toolkit ]]; then
    # The linker is told of exactly the calls that the wrapper defines.
    pkg-config --libs cucache-wrap | grep -oP -- '--wrap=\K\w+' | sort >wrapped
    nm --defined-only "$libdir/libcucache-wrap.a" | sed -n 's/.* T __wrap_//p' | sort | diff - wrapped
    # Every child of a program under `cucache run` loads this one.
    lacks "$libdir/libcucache-preload.so" 'lib\(cu\|stdc\)'
  fi
  # Of the internals, only what the public headers, the wrapper and the command call.
  awk '!/^((typeinfo|typeinfo name|vtable) for )?cucache(::|[A-Z])|^__wrap_/ ||
       /^cucache::detail::/ && !/^cucache::detail::(DropIn|FreeOrForward|ExplainFailures|LinkageOf|UnseenAmong|ListUnseen|WriteMissingReports)/ {
         print "exported:", $0; leaked = 1
       } END { exit leaked }' exported
  # A C++ program of another release finds none of its symbols.
  local version
  version=$(gcc -E -P $(pkg-config --cflags cucache) -include cucache/version.h -xc - \
    <<<'CUCACHE_VERSION_MAJOR CUCACHE_VERSION_MINOR CUCACHE_VERSION_PATCH' | xargs | tr ' ' .)
  [[ $version == "$(pkg-config --modversion cucache)" ]]
  version=${version%.*}
  if grep 'cucache::' exported | grep -vF "[abi:v${version/./_}]"; then false; fi

  g++ -std=c++17 native.cc $(pkg-config --cflags --libs cucache) -o app
  loads app libcucache
  run 2 ./app
  g++ -std=c++17 native.cc $(pkg-config --cflags cucache) -o app \
    -Wl,-Bstatic $(pkg-config --libs cucache) -Wl,-Bdynamic ${toolkit:+-lcudart}
  lacks app libcucache
  run 2 ./app
  echo '#include <cucache/plugins.h>' |
    CPATH='' gcc -std=c99 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -I"$includedir" -xc -
}

case_headers() {
  use_installed
  # Three need Thrust, CCCL or Kaldi. The first is slow, and left to its client.
  find "$includedir/cucache" -name '*.h' ! -name thrust.h ! -name memory_resource.h \
    ! -name kaldi.h -printf '#include <cucache/%P>\n' >all.cu
  g++ -std=c++17 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -I"$includedir" -xc++ all.cu
  [[ -n $toolkit ]] || return 0
  need nvcc
  echo '#include <cucache/kaldi.h>' >>all.cu
  nvcc -std=c++17 -Werror=all-warnings -DHAVE_CUDA=1 -Ikaldi -I"$includedir" \
    -include cucache/memory_resource.h -c all.cu
}

case_meson() {
  use_installed
  meson setup build
  ninja -C build
  run 2 build/app
  [[ -z $toolkit ]] || run 4 build/wrap
}

case_cmake() {
  need cmake gcc
  use_installed
  cmake -B build -GNinja -DCUDA_INCLUDE="$toolkit/include" \
    -DCUDART="${toolkit:+$cuda_libdir/libcudart.so}" -DCUBLAS="${toolkit:+$cuda_libdir/libcublas.so}"
  ninja -C build
  run 2 build/app
  if pkg-config --exists cucache-matrix; then
    g++ build/CMakeFiles/matrix_object.dir/matrix.cc.o $(pkg-config --libs cucache-matrix) -o matrix
    lacks build/matrix_static libcucache
    for program in ./matrix build/matrix build/matrix_static; do backend=sim run 1 $program; done
  fi
  [[ -n $toolkit ]] || return 0
  run 4 build/wrap
  lacks build/wrap_static libcucache
  run 4 build/wrap_static
}

case_tarball() {
  need cmake
  snapshot
  minimal_options ''
  meson setup origin/build origin "${minimal[@]}"
  meson dist -C origin/build --no-tests --formats gztar
  # The manual shows all of it but the first three lines.
  if tail -n +4 from_source/CMakeLists.txt | grep -vxFf "$source/docs/install.md"; then false; fi
  local tarballs=("$work"/origin/build/meson-dist/cucache-*.tar.gz)
  cmake -S from_source -B build -GNinja -DCUCACHE_URL="${tarballs[0]}" \
    -DCUCACHE_OPTIONS="$(IFS=';' && echo "${minimal[*]}")"
  ninja -C build
  run 2 build/app
  use_prefix "$work/build/_deps/cucache-build/usr"
  g++ -std=c++17 native.cc $(pkg-config --cflags --libs cucache) -o app
  run 2 ./app
}

case_subproject() {
  snapshot
  minimal_options cucache:
  local url=file://$work/origin
  mkdir subprojects
  cat >subprojects/cucache.wrap <<END
[wrap-git]
url = $url
revision = HEAD

[provide]
dependency_names = cucache, cucache-wrap, cucache-matrix
END
  meson setup build --force-fallback-for=cucache "${minimal[@]}"
  ninja -C build
  run 2 build/app
  [[ -z $toolkit ]] || run 4 build/wrap
}

case_c() {
  need gcc
  use_installed
  gcc -std=c99 -Wall -Werror c_interface.c $(pkg-config --cflags --libs cucache) -lcudart -o app
  run 4 ./app
}

case_wrap() {
  need gcc readelf
  use_installed
  gcc -c app.c
  gcc app.o $(pkg-config --libs cucache-wrap) -lcudart -o app
  run 4 ./app
  CUCACHE_FREE_MODE=deferred run 4 ./app
  CUCACHE_FREE_MODE=Wait run 4 ./app
  # It is the wait that prevents the race.
  if CUCACHE_FREE_MODE=async run 4 ./app 2>log; then false; fi
  grep 'stand-in libcudart' log
  # A program that knows nothing of cucache is still told what is wrong.
  for setting in CUCACHE_FREE_MODE CUCACHE_LIMIT; do
    if run 4 env "$setting=perhaps" ./app 2>log; then false; fi
    grep "^cucache: $setting" log
  done

  g++ app.o -Wl,-Bstatic $(pkg-config --libs cucache-wrap) -Wl,-Bdynamic -lcudart -o app
  lacks app libcucache
  run 4 ./app

  gcc app.o $(pkg-config --libs cucache-wrap) -lcudart_static -ldl -lrt -lpthread -o app
  lacks app libcudart
  backend=sim run 4 ./app without-launches

  # The linker tells whether a program can share its blocks, in any order.
  echo 'int main() { void* p; char h[64]; cudaMalloc(&p, 1L); cudaMalloc(&p, 1L); return cudaIpcGetMemHandle(h, p); }' |
    gcc -w -xc -c - -o share.o
  export LD_LIBRARY_PATH=$build/tools/standin:$libdir CUCACHE_REPORT=stdout
  ./app without-launches >report || true
  grep 'source segments' report
  gcc $(pkg-config --libs cucache-wrap) share.o -lcudart -o late
  ./late | grep 'source direct'
  gcc share.o $(pkg-config --libs cucache-wrap) -lcudart_static -ldl -lrt -lpthread -o static
  ./static >report || true # Its own runtime has no GPU here.
  grep 'source direct' report

  # A program of another major version keeps its own runtime.
  echo 'int cudaRuntimeGetVersion(int* v) { *v = 11080; return 0; } int cudaMalloc() { return 42; }' |
    gcc -w -xc -c - -o old.o
  echo 'int main() { return cudaMalloc() != 42; }' | gcc -w -xc - -xnone old.o $(pkg-config --libs cucache-wrap) -o old
  ./old 2>log
  grep 'uses CUDA 11 and cucache was built for CUDA' log
}

case_nvcc() {
  need nvcc readelf
  use_installed
  cp app.c app.cu
  nvcc app.cu $(pkg-config --libs cucache-wrap-nvcc) -o app
  lacks app libcudart
  backend=sim run 4 ./app without-launches
  # Such a program needs no warning about its static runtime.
  [[ -x $CMAKE_PREFIX_PATH/bin/cucache ]] || return 0
  backend=sim run 4 "$CMAKE_PREFIX_PATH/bin/cucache" run -- ./app without-launches 2>log
  [[ ! -s log ]]
}

case_run() {
  need nvcc
  use_command
  cp app.c app.cu
  nvcc -cudart shared app.cu -o app
  # The installed tree, moved to a folder whose name LD_PRELOAD cannot hold.
  cp -a "$CMAKE_PREFIX_PATH" "moved prefix"
  for prefix in "$CMAKE_PREFIX_PATH" "moved prefix"; do
    for mode in wait deferred; do
      libdir='' run 4 "$prefix/bin/cucache" run --free-mode $mode -- ./app
    done
  done
  export LD_LIBRARY_PATH=$build/tools/standin
  cucache run --free-mode deferred --report stderr --trace run.csv -- ./app
  cucache replay run.csv --backend sim
  if run 4 cucache run --free-mode async -- ./app 2>log; then false; fi
  grep 'stand-in libcudart' log

  nvcc app.cu -Xlinker -s -o static
  unset LD_LIBRARY_PATH
  PATH=$PWD:$PATH cucache run -- static 2>log || true
  grep 'static. links the CUDA runtime statically' log
}

# follow_page WHEN: runs the page's commands for such a reader, from the point
# at which cucache is installed, and checks what the page says they show.
follow_page() {
  awk -v when="$1" '/^```$/ { keep = 0 } keep && !/^```/
    $0 == "<!-- run: always -->" || $0 == "<!-- run: " when " -->" { keep = 1 }' \
    "$source/docs/getting-started.md" >page.sh
  LD_LIBRARY_PATH=$build/tools/standin:$libdir CUCACHE_STANDIN_STRICT=1 bash -e page.sh >replays 2>reports ||
    { cat reports && false; }
  grep 'in use .* 88.00 MiB' reports
  grep '2002 user calls' reports
  grep 'source mapped' reports
  # In the order segments, mapped, direct.
  local held calls
  mapfile -t held < <(grep -oP '^peak held +\K\d+' replays)
  mapfile -t calls < <(grep -oP '^driver calls +\K[\d,]+' replays | tr -d ,)
  ((held[1] <= held[0] && held[1] <= held[2] && calls[0] < calls[1] && calls[0] < calls[2]))
}

case_getting_started() {
  use_command
  ln -s "$source/docs" docs
  follow_page 'without the toolkit'
  [[ -n $toolkit ]] || return 0
  need nvcc
  follow_page 'with the toolkit'
  local waits # With frees that wait, and then deferred.
  mapfile -t waits < <(grep -oP '\d+(?= waits? for the device)' reports)
  ((waits[1] < waits[0]))
  # In neither mode does the pool keep trading one segment for another.
  if grep -P 'made \d{3,} driver calls' reports; then false; fi
}

case_kaldi() {
  use_installed
  cd kaldi
  mkdir cudamatrix
  echo '#include <cucache/kaldi.h>' >cudamatrix/cu-allocator.h
  echo '#include "cudamatrix/cu-allocator.h"' >cudamatrix/cu-allocator.cc
  cat >>kaldi.mk <<END
CXXFLAGS += -std=c++17 $(pkg-config --cflags cucache)
CUDA_FLAGS += -std=c++17
CUDA_INCLUDE += $(pkg-config --cflags cucache)
CUDA_LDLIBS += $(pkg-config --libs cucache)
END
  local flags="-I. -Wall -Wextra -Werror -DCUDA_API_PER_THREAD_DEFAULT_STREAM"
  g++ -DHAVE_CUDA=1 $flags main.cc cudamatrix/cu-allocator.cc $(cut -d= -f2- kaldi.mk) -lcudart -o app
  run 3 ./app
  g++ -fsyntax-only $flags -std=c++17 -I"$includedir" cudamatrix/cu-allocator.cc
}

# with_nvcc FILE BLOCKS. The architecture is the one that the stand-in reports.
with_nvcc() {
  need nvcc
  use_installed
  nvcc -std=c++17 -arch=compute_90 -Werror=all-warnings -cudart=shared "$1" $(pkg-config --cflags --libs cucache) -o app
  run "$2" ./app
}

case_cub() { with_nvcc cub.cu 3; }
case_thrust() { with_nvcc thrust.cu 3; }

case_resource() {
  use_installed
  g++ -std=c++17 -Wall -Wextra -Werror resource.cc $(pkg-config --cflags --libs cucache) -lcudart -o app
  run 3 ./app
}

case_resource_later() {
  local cccl
  cccl=$(wheels)/cu13/include/cccl
  [[ -d $cccl ]] || skip "pip install 'nvidia-cuda-cccl>=13.1', or set CUCACHE_WHEELS"
  CPATH=$cccl:$toolkit/include case_resource
}

case_python() {
  need python3
  use_installed
  run 2 python3 frameworks.py mocked libcucache.so.0
}

case_cuda12() {
  need g++
  local root flags=(-std=c++20 -fsyntax-only -DCUCACHE_HAVE_CUDA=1)
  root=$(wheels)
  for package in runtime nvcc cccl; do
    [[ -d $root/cuda_$package/include ]] ||
      skip "pip install nvidia-cuda-$package-cu12, or set CUCACHE_WHEELS"
    flags+=(-isystem "$root/cuda_$package/include")
  done
  cd "$source/allocator"
  # One translation unit, of every file that calls CUDA.
  {
    printf '#include "%s"\n' driver/cuda/*.cc adapters/intercept_*.cc cucache/{cub,thrust}.h
    printf '#if CUDART_VERSION >= 12040\n#include "cucache/memory_resource.h"\n#endif\n'
    echo 'static_assert(CUDART_VERSION / 1000 == 12);'
  } | CPATH='' g++ "${flags[@]}" -Wall -Werror -I. -Iinclude -xc++ - \
    -DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
}

"case_${case//-/_}"
