#!/usr/bin/env python3
"""Runs the same random programs on an original and on what replaces it.

Usage: compare_test.py PLAIN WRAPPED NATIVE [CUCACHE_COMMAND]

CUCACHE_TEST_SEEDS=1000 makes it a soak. To see one failure again, run the
command that it names with that seed as both the first and the last.
"""

import functools
import os
import subprocess
import sys
import unittest

PLAIN, WRAPPED, NATIVE, *COMMAND = sys.argv[1:]
SEEDS = int(os.environ.get("CUCACHE_TEST_SEEDS", "6"))
SOURCES = ["segments", "mapped", "direct"]


@functools.cache
def run(*command, first=1, **options):
    variables = {f"CUCACHE_{name.upper()}": value for name, value in options.items()}
    seeds = [str(first), str(first + SEEDS - 1)]
    out = subprocess.check_output([*command, *seeds], env=os.environ | variables)
    lines = out.decode().splitlines()
    assert len(lines) == SEEDS, lines
    return lines


def intercepted(way):
    return [(WRAPPED, way), *((each, "run", "--", PLAIN, way) for each in COMMAND)]


class Differential(unittest.TestCase):
    def original(self, way, first=1):
        lines = run(PLAIN, way, first=first)
        for line in lines:
            self.assertRegex(line, r"^seed \d+: \d\d+ values")
            self.assertNotRegex(line, "violation|died|is left")
        return lines

    def check_same(self, way, commands):
        for turn, source in enumerate(SOURCES):
            first = 1 + turn * SEEDS
            for command in commands:
                with self.subTest(command=" ".join(command), source=source):
                    lines = run(*command, first=first, source=source)
                    for wanted, got in zip(self.original(way, first), lines):
                        self.assertTrue(got == wanted, f"\n- {wanted}\n+ {got}")

    def check_found(self, way, command, **options):
        with self.subTest(planted=" ".join(command)):
            self.assertNotEqual(self.original(way), run(*command, **options))
            self.assertIn("violation", "".join(run(*command, **options)))

    def test_what_replaces_cuda_malloc(self):
        ways = [(NATIVE, way) for way in ("streamless", "cucacheMalloc", "UniqueBlock")]
        ways += intercepted("cudaMalloc")
        self.check_same("cudaFree", ways)
        for command in ways:
            self.check_found("cudaFree", command, free_mode="async")

    def test_the_cub_adapter(self):
        self.check_same("CUB", [(NATIVE, "adapter")])
        self.check_found("CUB", (NATIVE, "adapter"), free_mode="async")

    def test_named_streams(self):
        ways = [(NATIVE, way) for way in ("handles", "Streams", "cucacheMallocAsync")]
        self.check_same("cudaMallocAsync", ways + intercepted("cudaMallocAsync"))
        self.check_found("cudaMallocAsync", (NATIVE, "wrong-stream"))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
