#!/usr/bin/env python3
"""Writes the part of the stand-in that follows from the toolkit's headers.

Usage: other_calls.py OUTPUT COMPILER [FLAG...]

That is each call's form for per-thread default streams, the names of the errors,
and a weak definition of every call, so that any program loads.
"""

import re
import subprocess
import sys
from pathlib import Path

PROTOTYPE = re.compile(r"extern\s+cudaError_t\s+(cuda\w+)\s*\(([^;]*)\)\s*;")
PREAMBLE = """// Written by other_calls.py.
#include "tools/standin/per_thread.h"
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#pragma GCC diagnostic ignored "-Wunused-parameter"
extern "C" {"""


def preprocessed(compiler: list[str]) -> str:
    return subprocess.check_output(
        [*compiler, "-E", "-P", "-xc", "-DCUDA_ENABLE_DEPRECATED", "-"],
        input="#include <cuda_runtime_api.h>\n",
        text=True,
    )


def prototypes(header: str) -> dict[str, str]:
    plain = re.sub(r"__attribute__\(\(deprecated.*?\)\)", "", header)
    return {name: " ".join(text.split()) for name, text in PROTOTYPE.findall(plain)}


def argument(parameter: str) -> str:
    name: str = re.findall(r"\w+", parameter)[-1]
    is_stream = re.fullmatch(r"\s*cudaStream_t\s+\w+\s*", parameter)
    return f"standin::Own({name})" if is_stream else name


def per_thread_form(name: str, parameters: str) -> str:
    plain = name.rsplit("_", 1)[0]
    scope = "" if "cudaStream_t" in parameters else "const standin::OnOwnStream own; "
    arguments = ", ".join(map(argument, parameters.split(",")))
    return f"cudaError_t {name}({parameters}) {{ {scope}return {plain}({arguments}); }}"


def main() -> None:
    output, *compiler = sys.argv[1:]
    header = preprocessed(compiler)
    calls = prototypes(header)
    lines = [PREAMBLE]
    lines += [
        f"[[gnu::weak]] cudaError_t {name}({parameters}) "
        f'{{ return standin::NotModelled("{name}"); }}'
        for name, parameters in calls.items()
    ]
    per_thread = preprocessed([*compiler, "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"])
    lines += [
        per_thread_form(name, parameters)
        for name, parameters in prototypes(per_thread).items()
        if name not in calls
    ]
    lines.append("const char* cudaGetErrorName(cudaError_t error) {")
    lines += [
        f'  if (error == {number}) return "{name}";'
        for name, number in re.findall(
            r"(cudaSuccess|cudaError\w+)\s*=\s*(\d+)", header
        )
    ]
    lines += ['  return "unrecognized error code";', "}", "}", ""]
    Path(output).write_text("\n".join(lines))


if __name__ == "__main__":
    main()
