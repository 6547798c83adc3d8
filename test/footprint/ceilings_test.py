"""No recorded trace may need more memory or more driver calls than ceilings.csv allows.

usage: ceilings_test.py CUCACHE_COMMAND
"""

import csv
import json
import pathlib
import subprocess
import sys
import unittest

HERE = pathlib.Path(__file__).resolve().parent
COMMAND = sys.argv.pop(1)


class Ceilings(unittest.TestCase):
    def test_each_trace_on_each_source(self):
        with open(HERE / "ceilings.csv") as file:
            rows = list(csv.DictReader(file))
        self.assertEqual(len(rows), 7 * 3)
        for row in rows:
            trace, source = row.pop("trace"), row.pop("source")
            path = HERE.parents[1] / "bench/traces" / f"{trace}.csv.gz"
            flags = ["--backend", "sim", "--source", source, "--min-capacity", "--json"]
            flags.append("--no-verdict")
            result = json.loads(subprocess.check_output([COMMAND, "replay", path, *flags]))
            for figure, ceiling in row.items():
                with self.subTest(trace=trace, source=source, figure=figure):
                    self.assertLessEqual(result[figure], int(ceiling))


unittest.main()
