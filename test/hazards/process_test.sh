#!/bin/sh
# Runs one scenario of process_test.cc on each source. It must exit with 0 and
# print nothing, with the stand-in failing any call made after its teardown.
for source in segments mapped direct; do
  output=$(CUCACHE_BACKEND=cuda CUCACHE_SOURCE=$source CUCACHE_STANDIN_STRICT=1 "$@" 2>&1)
  status=$?
  if [ $status -ne 0 ] || [ -n "$output" ]; then
    echo "$source: exit status $status: $output"
    exit 1
  fi
done
