"""Cross-compiling specs for NEON and running them, setup calls included, under qemu-user."""

import subprocess
from pathlib import Path

import numpy as np
import tvm
from tools import need

from resize_tvm._tvm.lowering import compile_c_functions, object_code
from resize_tvm._tvm.native import CLibrary
from resize_tvm._tvm.routines import c_routine
from resize_tvm.backends.lower import lower
from resize_tvm.plan.program import Array, arrays_of
from resize_tvm.runtime.host import Arena
from topi_ref.arrays import numpy_dtype

TARGET = tvm.target.Target({"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mattr": ["+neon"]})
TOOLS = ("aarch64-linux-gnu-gcc", "qemu-aarch64")


def _job(program, x, routines):
    calls = [*program.setup, *program.run]
    data = {program.x: 1, program.y: 2}
    arena = Arena([array for array in arrays_of(calls) if array not in data])
    memory = arena.memory[arena.skip :].tobytes()
    numbers = [len(calls)]
    for routine, arguments in calls:
        numbers += [routines.setdefault((routine, tuple(arguments)), len(routines)), len(arguments)]
        for value in arguments.values():
            if not isinstance(value, Array):
                numbers += [0, value]
            else:
                numbers += [data[value], 0] if value in data else [3, arena.offsets[value]]
    sizes = np.array([x.nbytes, program.y.nbytes, len(memory)], np.int64)
    return sizes.tobytes() + x.tobytes() + memory + np.array(numbers, np.int64).tobytes()


def run_on_neon(specs, inputs, folder):
    """The result of each spec, which must be the same with its arrays guarded at either end."""
    programs, routines = [lower(spec, TARGET, {"tasks": 1}) for spec in specs], {}
    jobs = b"".join(_job(p, x, routines) for p, x in zip(programs, inputs, strict=True))
    emitters = {f"r{k}": c_routine(each.func(), names) for (each, names), k in routines.items()}
    module = compile_c_functions(CLibrary(emitters).functions(), TARGET)
    (folder / "routines.o").write_bytes(object_code(module))
    need(*TOOLS)  # Without them the test is skipped, but only after the kernels have compiled.
    names = list(emitters)
    table = f"int {'(), '.join(names)}();\nvoid *const routines[] = {{{', '.join(names)}}};\n"
    (folder / "table.c").write_text(table)
    sources = [Path(__file__).with_name("neon_driver.c"), "table.c", "routines.o"]
    subprocess.run([TOOLS[0], "-static", *sources, "-lm", "-o", "driver"], cwd=folder, check=True)
    front, back = (
        subprocess.check_output([TOOLS[1], folder / "driver", *side], input=jobs)
        for side in ([], ["back"])
    )
    assert front == back
    ends = np.cumsum([program.y.nbytes for program in programs])
    parts = np.split(np.frombuffer(front, np.uint8), ends[:-1])
    return [
        part.view(numpy_dtype(spec.out_dtype)).reshape(spec.out_shape)
        for part, spec in zip(parts, specs, strict=True)
    ]
