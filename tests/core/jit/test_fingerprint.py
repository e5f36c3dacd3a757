"""A kernel's key changes with all that it can reach, and with nothing else."""

import dis
import subprocess
import sys
from pathlib import Path
from types import CodeType

import pytest

import shoal
from shoal.core.jit.fingerprint import IMPLICIT_MODULES, fingerprint, global_names

PACKAGE = Path(shoal.__file__).parent
SOURCE = '''
from typing import NamedTuple
import numpy as np
from shoal.core.jit.compile import dispatch, inline, routine
from shoal.core.simd import intrinsics

LIMIT = 3
WEIGHTS = np.array([1.0, 2.0])
UNUSED = 7

class Pair(NamedTuple):
    low: int
    high: int = 5

BODIES = {1: lambda x: x + 10, 2: lambda x: x + 20}

@dispatch
def by_type(x):
    return BODIES[x.ndim]

@inline
def helper(x, shift=4):
    """Adds a shift."""
    total = x + shift + LIMIT  # a comment
    return helper(total - 9) if total > 99 else total

def unrelated():
    return UNUSED + 8

def root(x):
    return helper(x) + by_type(x) * WEIGHTS[0] + Pair(1).high + intrinsics.reduce_sum(x)
'''


def key(source):
    names = {"__name__": "shoal.example"}
    exec(source, names)
    return fingerprint([names["root"]])


def edited(old, new):
    assert old in SOURCE
    return SOURCE.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 3", "LIMIT = 3.0"),
        ("[1.0, 2.0]", "[1.0, 2.5]"),
        ("shift=4", "shift=6"),
        ("x + shift", "x - shift"),
        ("x + 20", "x + 21"),
        ("1: lambda x: x + 10, 2: lambda x: x + 20", "1: lambda x: x + 20, 2: lambda x: x + 10"),
        ("high: int = 5", "high: int = 6"),
        ("low: int", "least: int"),
        ("@inline", "@routine"),
        ("reduce_sum", "reduce_min"),
    ],
)
def test_an_edit_that_a_kernel_can_reach_changes_its_key(old, new):
    assert key(edited(old, new)) != key(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another\n\n"),
        ("Adds a shift.", "Shifts."),
        ("total", "result"),
        ("UNUSED = 7", "UNUSED = 0"),
        ("UNUSED + 8", "UNUSED + 9"),
    ],
)
def test_any_other_edit_keeps_it(old, new):
    assert key(edited(old, new)) == key(SOURCE)


def test_global_names_are_those_that_the_disassembler_finds():
    def read(code):
        own = {i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"}
        return own.union(*(read(part) for part in code.co_consts if isinstance(part, CodeType)))

    for path in (PACKAGE / "core").rglob("*.py"):
        code = compile(path.read_text("utf-8"), path, "exec")
        assert read(code) <= global_names(code)
    assert global_names((lambda x: len(x.shape)).__code__) == {"len"}


def test_every_kernel_has_the_same_key_in_another_process():
    code = """
import importlib, pkgutil, shoal
from shoal.core.jit.fingerprint import fingerprint
for module in pkgutil.walk_packages(shoal.__path__, "shoal."):
    if module.name.split(".")[1] in ("core", "methods", "analysis"):
        for name, value in vars(importlib.import_module(module.name)).items():
            if hasattr(value, "py_func"):
                print(name, fingerprint([value.py_func]))
"""
    first, second = (subprocess.check_output([sys.executable, "-c", code]) for _ in range(2))
    assert len(first.splitlines()) > 100
    assert first == second


def test_only_the_implicit_modules_extend_numba():
    words = "overload(", "overload_", "lower_builtin", "lower_cast", "register_model"
    extending = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for path in PACKAGE.rglob("*.py")
        if any(word in path.read_text("utf-8") for word in words)
    }
    assert extending - {"shoal.core.jit.cache"} <= set(IMPLICIT_MODULES)
