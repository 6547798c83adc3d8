#!/bin/bash
# `cucache pack` as a user runs it. The argument is the command's path.
set -u
cucache=$(realpath "$1")
traces=$(realpath "$(dirname "$0")/../trace")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
failures=0

fail() {
  echo "line ${BASH_LINENO[1]}: $1"
  cat said
  failures=$((failures + 1))
}

# pack STATUS TEXT TABLE [ARGUMENT...]: packs TABLE, and expects that exit
# status and that text in what it says. Only success may leave an output.
pack() {
  local status=$1 text=$2
  printf '%b' "$3" >in.csv
  shift 3
  rm -f out.csv
  "$cucache" pack in.csv -o out.csv "$@" >said 2>&1
  local got=$?
  [[ $got == "$status" ]] || fail "exit status $got, not $status"
  grep -qF -- "$text" said || fail "does not say: $text"
  [[ $status == 0 || ! -e out.csv ]] || fail "failed, but wrote an output"
}

wrote() {
  printf '%b' "$1" | diff - out.csv || fail "wrote another table"
}

head='id,lower,upper,size\n'
three="${head}a,0,2,3\nb,1,3,5\nc,2,4,2\n"

# No alignment is added, and upper is exclusive.
pack 0 'total    8 ' "$three"
wrote 'id,lower,upper,size,offset\na,0,2,3,5\nb,1,3,5,0\nc,2,4,2,5\n'
pack 0 'bound    8 ' "$three"
pack 0 'ratio    1.0000 (optimal)' "$three" --capacity 8 --time-limit 0.5
pack 0 'total    0 ' "$head"

# Other names, in any order; end is inclusive.
pack 0 'total    7 ' 'size,end,buffer_id,start\n3,1,a,0\n4,1,b,1\n'
pack 0 'total    4 ' 'buffer,begin,upper,size\na,-1,1,3\nb,1,2,4\n'

# Pins stay, in their own column, and alignment is honoured.
pack 0 'ratio    1.5000' \
  'id,offset,lower,upper,size,alignment\na,1,0,2,4,\nb,,0,2,4,8\n'
wrote 'id,offset,lower,upper,size,alignment\na,1,0,2,4,\nb,8,0,2,4,8\n'

# Text stays text, and the output is an input that gives itself.
pack 0 'total' 'id,lower,upper,size,op,hint,gaps
007,0,1,1,"a,""b""\nc",-1,
"=1+1",1,2,1,größe,,1-2 3-4
"#x",2,3,1\n'
text="id,lower,upper,size,op,hint,gaps,offset
007,0,1,1,\"a,\"\"b\"\"\nc\",-1,,0
\"'=1+1\",1,2,1,größe,,1-2 3-4,0
\"#x\",2,3,1,,,,0\n"
wrote "$text"
pack 0 'total' "$text"
wrote "$text"

# As a spreadsheet saves it.
pack 0 'total    1200003 ' \
  '\xef\xbb\xbfBuffers;;;\r\nID;Lower;Upper;Size\r\na;0;2;1 200 000\r\n;;;\r\nb;1;2;3\r\n'
wrote 'ID,Lower,Upper,Size,offset\na,0,2,1200000,0\nb,1,2,3,1200000\n'

# A trace: rows are padded, and a block that is never freed lives to the end.
pack 0 'bound    1280 ' \
  'op,id,bytes,rows\nalloc,7,100,2\nalloc,8,1,\nfree,7,,\nalloc,7,512,\n'
wrote 'id,lower,upper,size,offset\n0,0,2,1024,0\n1,1,4,256,1024\n2,3,4,512,0\n'
devices='op,id,bytes,device\nalloc,1,256,0\nalloc,2,512,1\n'
pack 0 'Only the device memory of device 1' "$devices"
pack 0 'total    256 ' "$devices" --device 0
pack 0 'several streams' 'op,id,bytes,stream\nalloc,1,1,0\nalloc,2,1,5\n'

# Every format that the other commands read gives the plan of its converted twin.
for trace in version1.csv rmm.csv snapshot.pickle profiler.json; do
  "$cucache" convert "$traces/$trace" -o twin.csv 2>said || fail "cannot convert $trace"
  "$cucache" pack twin.csv -o expected.csv >said 2>&1 || fail "cannot pack $trace's twin"
  gzip <"$traces/$trace" | "$cucache" pack - -o out.csv >said 2>&1 || fail "cannot pack $trace"
  cmp expected.csv out.csv || fail "$trace gives another plan"
done
pack 2 'zip archive' 'PK\x03\x04'
pack 2 'in.csv:2: the size is too large' 'op,id,bytes\nalloc,1,18446744073709551615\n'

# An id may start with #, and a comment may hold commas and quotes.
hashed="${head}a,0,3,100\n#2,0,3,5000\n# sizes: 1, 2, \"3\nc,0,3,100\n"
pack 0 'total    5200 ' "$hashed"
pack 0 'line 3 starts with # but has the cells of a row, and is read as one' "$hashed"

# Through pipes, the table alone goes to standard output.
printf '%b' "${head}a,0,1,1\n" | gzip | "$cucache" pack - -o - >out.csv 2>said
wrote 'id,lower,upper,size,offset\na,0,1,1,0\n'

# A seed and a step budget fix the plan.
hard=$head
for ((i = 0; i < 200; ++i)); do
  hard+="$i,$((i * 37 % 101)),$((i * 37 % 101 + 1 + i * i % 23)),$((1 + i * 7919 % 997))\n"
done
pack 0 'ratio' "$hard" --steps 20000 --seed 3
first=$(cat out.csv)
pack 0 'ratio' "$hard" --steps 20000 --seed 3
wrote "$first\n"

# A capacity that is not met.
tight='id,lower,upper,size,alignment\na,0,1,3,4\nb,0,1,3,4\n'
pack 1 'proved that no plan fits in 7 bytes: the lower bound is 8' \
  "$three" --capacity 7
pack 1 'proved that no plan fits in 6 bytes: the search' "$tight" --capacity 6
pack 1 'time ran out' "$tight" --capacity 6 --time-limit 0
pack 1 'time ran out' "$tight" --capacity 6 --steps 0

# Bad input.
pack 2 "in.csv:2: upper is '4', but must be above lower" "${head}a,4,4,1\n"
pack 2 "end is '3', but must be at least lower" 'id,lower,end,size\na,4,3,1\n'
pack 2 "in.csv:5: id is 'b', a duplicate of the one on line 3" "${three}b,5,6,1\n"
pack 2 "overflows at buffer 'b'" \
  "${head}a,0,1,4000000000000000000\nb,0,1,18446744073709551615\n"
pack 2 'sum of those above' "${three}Total,3,9,10\n"
pack 2 'too large' "${head}a,0,1,18446744073709551616\n"
pack 2 'cannot be negative' "${head}a,0,1,-1\n"
pack 2 'whole number' "${head}a,0,1,1.5\n"
pack 2 'size is missing' "${head}a,0,1\n"
pack 2 'id is missing' "${head},0,1,1\n"
pack 2 "no column 'upper'" 'id,lower,size\na,0,1\n'
pack 2 'is empty' ''
pack 2 'must be positive' 'id,lower,upper,size,alignment\na,0,1,1,0\n'
pins='id,lower,upper,size,alignment,offset\na,0,2,4,2,0\n'
pack 2 "buffer 'a' and buffer 'b' must coexist" "${pins}b,1,2,4,1,3\n"
pack 2 'not a multiple of its alignment' "${pins}b,1,2,4,2,5\n"
pack 2 'is not a size' "$three" --capacity lots
pack 2 'is negative' "$three" --time-limit -1
pack 2 'is for traces' "$three" --device 0
pack 2 'in.csv' "$three" -o in.csv

((failures == 0))
