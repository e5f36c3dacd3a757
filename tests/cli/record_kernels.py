"""Run in a process of its own, this lists the kernels that some calls load or compile.

    PYTHONPATH=tests python tests/cli/record_kernels.py FILE NAME...

A name is a part of `shoal compile`, or a group of `documented_calls.py`. FILE gets a JSON object:
for each kernel and its types, the first call that needed it.
"""

import json
import os
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

from shoal.cli.compile import PARTS
from shoal.core.jit.cache import KernelCache


def calls_of(name):
    if name in PARTS:
        from shoal.precompile import compile_part

        return [(name, partial(compile_part, name))]
    from documented_calls import calls

    return calls(name)


def record(names):
    needed = {}
    load = KernelCache.load_overload

    def noting(cache, signature, context):
        kernel = f"{cache._function.__module__}:{cache._function.__qualname__}"
        needed.setdefault(f"{kernel} {signature}", current)
        return load(cache, signature, context)

    KernelCache.load_overload = noting
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in names:
            for title, call in calls_of(name):
                current = title
                call()
    return needed


if __name__ == "__main__":
    os.environ["SHOAL_TEXT_MODEL"] = "words"
    Path(sys.argv[1]).write_text(json.dumps(record(sys.argv[2:])), "utf-8")
