#!/bin/sh
# Usage: example_test.sh TRAIN [yes|no|optional]. Holds the example to its word.
set -eu
output=$("$@" 2>&1)
echo "$output"
echo "$output" | awk '
  /^step/ { last = $4; if (first == "") first = $4 }
  /^driver calls: [1-9].* 0 after$/ { warm = 1 }
  /packed into .* saving [1-9][0-9]%/ { saved = 1 }
  /^computing on the host/ { host = 1 }
  /computed on the host/ { said++ }
  /[Pp]eak/ { report = 1 }
  END { exit !(last < first / 2 && warm && saved && report && said == host) }'
