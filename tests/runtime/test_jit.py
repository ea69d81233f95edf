"""Cache invalidation, and the calling convention of inline functions."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

import shapedex_server
from shapedex_server.runtime.jit import compile_inline

# Each caller reaches the inline function in `callee.py` through a different form of import.
CALLERS = {
    "absolute": "from shapedex_server.callee import get_value",
    "relative": "from .callee import get_value",
    "dotted": "import os, shapedex_server.callee as module\nget_value = module.get_value",
    "submodule": "from shapedex_server import (  # (a comment)\n    callee,\n)\nget_value = callee.get_value",
    "nested": "if True:\n    from . import runtime, \\\n        callee\nget_value = callee.get_value",
    "reexported": "from shapedex_server.package import get_value",
}
CALLER_BODY = """
from shapedex_server.runtime.jit import compile_kernel

@compile_kernel
def call_kernel():
    return get_value()
"""
CALLEE = """from shapedex_server.runtime.jit import compile_inline

@compile_inline
def get_value():
    return {}
"""


def test_editing_an_imported_kernel_recompiles_its_callers(tmp_path):
    package = tmp_path / "shapedex_server"
    (package / "runtime").mkdir(parents=True)
    (package / "package").mkdir()
    for name in ("__init__.py", "runtime/__init__.py", "runtime/jit.py"):
        shutil.copy(Path(shapedex_server.__file__).parent / name, package / name)
    (package / "package/__init__.py").write_text("from ..callee import *")
    for name, import_statement in CALLERS.items():
        (package / f"{name}.py").write_text(import_statement + CALLER_BODY)
    program = "\n".join(f"from shapedex_server.{name} import call_kernel; print(call_kernel())" for name in CALLERS)

    def run_callers(value):
        """Return the set of values that the callers return, and whether any was compiled."""
        (package / "callee.py").write_text(CALLEE.format(value))
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        process = subprocess.run(
            [sys.executable, "-B", "-c", program], env=environment, capture_output=True, text=True, check=True
        )
        return set(map(int, process.stdout.split())), "Compiling" in process.stderr

    assert [run_callers(1), run_callers(1), run_callers(2)] == [({1}, True), ({1}, False), ({2}, True)]


class Operands(NamedTuple):
    values: np.ndarray
    indices: np.ndarray


@compile_inline
def sum_selected(operands, step):
    total = 0.0
    for index in operands.indices[::step]:
        total += operands.values[index]
    return total + operands.values.copy().sum()


def test_inline_functions_leave_reference_counts_balanced():
    call_repeatedly = numba.njit(lambda operands: sum([sum_selected(operands, 2) for _ in range(100)]))
    operands = Operands(np.arange(4.0), np.array([3, 0, 1]))
    call_repeatedly(operands)
    expected_counts = list(map(sys.getrefcount, operands))
    assert call_repeatedly(operands) == 100 * (3 + 1 + 6)
    assert list(map(sys.getrefcount, operands)) == expected_counts
