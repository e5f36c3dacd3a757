"""First runs, later runs and upgrades, on a copy of the package with a cache of its own."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import event

import shoal
import shoal.core.jit.compile

JOB = """
import numpy as np
from shoal.core.blocks import Block
from shoal.core.checks import as_rows, check_finite
print(check_finite(Block(as_rows(np.array([[1.0, -3.0]])))))
"""
FIRST, LATER = ("3.0\n", "Compiling shoal for this machine (first use only)...\n"), ("3.0\n", "")


class Install:
    def __init__(self, root):
        self.root, self.package = root, root / "shoal"
        shutil.copytree(
            Path(shoal.__file__).parent, self.package, ignore=lambda *_: ["__pycache__"]
        )
        self.environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
        self.move_home(root / "home")

    def move_home(self, home):
        self.environment |= {"HOME": home, "XDG_CACHE_HOME": home, "PYTHONPATH": self.root}

    def append(self, file, line):
        with open(self.package / file, "a") as source:
            source.write(f"\n{line}\n")

    def start(self, before="", **settings):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [sys.executable, "-c", before + JOB], env=self.environment | settings, **pipes
        )

    def run(self, **settings):
        return self.start(**settings).communicate()

    def kernels(self):
        return list(self.root.glob("**/kernels-*/*"))


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_two_first_runs_at_once_leave_one_whole_file(install):
    said = [process.communicate() for process in [install.start(), install.start()]]
    assert FIRST in said
    assert set(said) <= {FIRST, LATER}
    assert len(install.kernels()) == 1
    assert install.run() == LATER


def test_an_edit_to_a_helper_alone_replaces_the_old_kernel(install):
    assert install.run() == FIRST
    [old] = install.kernels()
    install.append("core/simd/intrinsics.py", "reduce_max = reduce_min")
    assert install.run() == ("0.0\n", FIRST[1])
    [new] = install.kernels()
    assert new != old


def test_edits_that_a_kernel_cannot_reach_compile_nothing(install):
    assert install.run() == FIRST
    install.append("core/checks.py", "def unrelated(): return 1")
    install.append("core/simd/vector.py", "# A comment.")
    install.append("methods/kmeans/fit.py", "UNRELATED = 1")
    assert install.run() == LATER


def test_an_upgrade_clears_the_kernels_of_the_old_release(install):
    (old := install.package / "__pycache__" / "kernels-0.0.1").mkdir(parents=True)
    (old / "kernel").touch()
    assert install.run() == FIRST
    assert not old.exists()


def flip_a_bit(content):
    middle = len(content) // 4
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda content: content[:1000], flip_a_bit])
def test_a_damaged_file_is_compiled_again(install, damage):
    assert install.run() == FIRST
    [file] = install.kernels()
    file.write_bytes(damage(file.read_bytes()))
    assert [install.run(), install.run()] == [FIRST, LATER]


def test_a_numba_whose_private_interfaces_have_changed_only_compiles_again(install):
    assert install.run() == FIRST
    changes = """
import numba
from numba.core import compiler
numba.version_info = numba.version_info._replace(short=(9, 9))
del compiler.CompileResult._rebuild, compiler.CompileResult._reduce
import shoal.core.jit.compile, sys
assert "shoal.core.jit.helper_compiler" not in sys.modules
"""
    assert install.run(before=changes) == FIRST


def test_numba_disable_jit_gets_one_clear_message(install):
    answer, said = install.run(NUMBA_DISABLE_JIT="1")
    assert answer == ""
    assert "InputError: NUMBA_DISABLE_JIT is set" in said.splitlines()[-1]


def test_a_cache_that_was_filled_earlier_is_used_read_only_and_in_another_place(install):
    assert install.run(NUMBA_CACHE_DIR=install.root / "built") == FIRST
    moved = (install.root / "built").rename(install.root / "shipped")
    for path in [moved, *moved.rglob("*")]:
        path.chmod(0o555)
    assert install.run(NUMBA_CACHE_DIR=moved) == LATER


def test_a_read_only_install_uses_the_home_folder_or_does_without(install):
    # Permissions don't stop root, but nobody can make a folder where there is a file.
    (blocked := install.package / "__pycache__").touch()
    assert [install.run(), install.run()] == [FIRST, LATER]
    install.move_home(blocked)
    answer, said = install.run()
    assert answer == "3.0\n"
    assert "Set NUMBA_CACHE_DIR" in said


def test_ctrl_c_inside_llvm_waits_until_python_can_raise_it():
    names, passed = {"__name__": "llvmlite.binding.fake", "signal": signal}, []

    def compile_for_ever():
        with event.trigger_event("numba:compiler_lock"):
            exec("signal.raise_signal(signal.SIGINT)", names)
            passed.append(True)
            while True:
                pass

    with pytest.raises(KeyboardInterrupt):
        compile_for_ever()
    assert passed
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_programs_own_numba_code_is_left_alone(install):
    own = """
import numba, shoal.core.jit.compile
@numba.njit
def f():
    with numba.objmode():
        pass
f()
"""
    done = subprocess.run([sys.executable, "-c", own], env=install.environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
