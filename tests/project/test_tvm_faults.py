"""Faults of TVM that `_tvm` works around. When one of these fails, its workaround can go."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm
from tools import finish, start_python
from tvm import ir, relax, te, tirx, topi
from tvm.target import Target

from resize_tvm._tvm.builder import Builder, let, loop
from resize_tvm._tvm.expressions import int64
from resize_tvm._tvm.external import call_external
from resize_tvm._tvm.functions import address_of, buffer, rooted, scheduled, size_vars
from resize_tvm._tvm.lowering import compile_c_functions, compile_functions
from resize_tvm._tvm.parallel import size_tvm_pool
from resize_tvm._tvm.precision import keeping_dtype
from resize_tvm._tvm.temporaries import NO_ROOM, checked
from resize_tvm.runtime.threads import allowed_cpus


def test_a_temporary_is_moved_above_the_value_that_gives_its_length():
    with Builder() as code:
        x = code.array("x", "int64")
        temporary = code.allocate("temporary", n := let(x[0]), "int64")
        for source, target in ((x, temporary), (temporary, x)):
            with loop(0, n) as i:
                code.store(target, i, source[n - 1 - i] + 1)
    func = code.func()
    tirx.build(func.with_body(checked(func.body)), "llvm")
    with pytest.raises(tvm.error.InternalError, match="before definition"):
        tirx.build(func, "llvm")


def test_a_pointer_cannot_be_read_as_an_integer():
    def build(address):
        with Builder() as code:
            code.store(x := code.array("x", "int64"), 0, address(x))
        tirx.build(code.func(), "llvm")

    build(address_of)
    with pytest.raises(TypeError, match="Cannot treat type"):
        build(lambda x: tirx.reinterpret("int64", x.data))


def run(func, *arguments):
    """Compile ``func`` with TVM's whole pipeline, and call it."""
    return tirx.build(func, "llvm")["main"](*arguments)


def on_a_pool_of_one_thread(work):
    """TVM's pools are per thread, so a new thread leaves the test's own alone."""

    def configured():
        size_tvm_pool(1, allowed_cpus()[:1])
        return work()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(configured).result()


def test_with_one_thread_the_error_of_a_task_is_dropped():
    def func(guard):
        with Builder() as code, code.counted("task", 2, tirx.ForKind.PARALLEL) as task:
            guard(code, task)
        return scheduled([code.size("n")], checked(code.body()))

    def fail(code, _):
        code.emit(tirx.AssertStmt(code.size("n") == 0, ir.StringImm("ValueError"), []))

    def allocate(code, task):
        temporary = code.allocate("temporary", code.size("n"), "uint8")
        code.emit(tirx.Evaluate(tirx.call_extern("int64", "strlen", temporary.data)))

    on_a_pool_of_one_thread(lambda: run(func(fail), 1))
    with pytest.raises(MemoryError, match=NO_ROOM):
        on_a_pool_of_one_thread(lambda: run(func(allocate), 2**60))


def test_a_function_without_tensors_has_no_device_for_its_temporaries():
    with Builder() as code:
        temporary = code.allocate("temporary", 2**20, "uint8")
        code.emit(tirx.Evaluate(tirx.call_extern("int64", "strlen", temporary.data)))
    compile_c_functions({"main": code.func()}, Target("llvm"))
    with pytest.raises(tvm.error.InternalError, match="Unknown device id"):
        compile_functions({"main": code.func()}, Target("llvm"))


def test_moving_a_loop_to_zero_forgets_the_start_of_the_loop_inside():
    y, (i, j) = buffer([8], "int64", "y"), size_vars("i", "j")
    inner = tirx.For(j, i, i, tirx.ForKind.SERIAL, tirx.BufferStore(y, int64(1), [j]))
    func = scheduled([y], tirx.For(i, int64(2), int64(2), tirx.ForKind.SERIAL, inner))
    run(func, written := np.zeros(8, "int64"))
    assert np.flatnonzero(written).tolist() != [2, 3, 4, 5]


def test_relax_needs_a_root_block_in_a_function_of_one_input():
    x, y = (buffer([1], "float32", name) for name in "xy")
    func = scheduled([x, y], tirx.BufferStore(y, x[0], [0]))
    relax.analysis.has_reshape_pattern(rooted(func))
    with pytest.raises(tvm.error.InternalError, match="BlockRealize"):
        relax.analysis.has_reshape_pattern(func)


def test_c_source_has_only_seven_digits_of_a_constant():
    with Builder() as code:
        code.store(code.array("y", "float64"), 0, tirx.const(1 / 3, "float64"))
    assert "3.333333e-01" in tirx.build(code.func(), "c").inspect_source()


def test_mixed_precision_refuses_a_call_whose_argument_it_has_changed():
    def convert(protect):
        builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([2, 2], "float32"))
        with builder.function("main", [x]):
            with builder.dataflow():
                product = protect(builder, builder.emit(relax.op.matmul(x, x)))
                result = builder.emit_output(builder.emit_te(topi.negative, product))
            builder.emit_func_output(result)
        return relax.transform.ToMixedPrecision()(builder.get())

    convert(keeping_dtype)
    with pytest.raises(Exception, match="Expected TensorType"):
        convert(lambda _, value: value)


def test_compiled_mode_does_not_find_an_external_kernel_by_name():
    def result(call):
        builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([1], "float32"))
        with builder.function("main", [x]):
            builder.emit_func_output(builder.emit(call(builder, "external", [x], x.ty)))
        mod = builder.get().with_attr("external_mods", [library])
        machine = relax.VirtualMachine(relax.build(mod, "llvm", exec_mode="compiled"), tvm.cpu())
        return machine["main"](tvm.runtime.tensor(np.ones(1, "float32"))).numpy()

    source = te.placeholder((1,))
    func = te.create_prim_func([source, topi.negative(source)])
    library = tirx.build(func.with_attr("global_symbol", "external"), "llvm")
    assert result(call_external) == -1
    with pytest.raises(Exception, match="Cannot find function external"):
        result(lambda _, *given: relax.call_dps_packed(*given))


def test_ctrl_c_in_a_callback_becomes_another_error():
    @tvm.transform.module_pass(opt_level=0)
    def interrupted(mod, _):
        raise KeyboardInterrupt

    with pytest.raises(BaseException) as caught:
        interrupted(tvm.IRModule())
    assert caught.type is RuntimeError


def test_tflite_refuses_a_quantized_nearest_and_tile():
    from tvm.relax.frontend.tflite.tflite_frontend import OperatorConverter

    assert not {"RESIZE_NEAREST_NEIGHBOR", "TILE"} & OperatorConverter._SUPPORTED_QUANTIZED_OPS


@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform != "linux", reason="lists threads in /proc")
def test_every_calling_thread_gets_workers_of_its_own():
    code = """
    import os, threading, tvm
    def count():
        before = len(os.listdir("/proc/self/task"))
        tvm.runtime.num_threads()
        print(len(os.listdir("/proc/self/task")) - before)
    count()
    threading.Thread(target=count).start()
    """
    assert finish(start_python(code, TVM_NUM_THREADS=2, TVM_THREAD_POOL_SPIN_COUNT=0)) == "1\n1\n"


FATAL = {
    "a daemon thread inside a call at exit": """
        nothing = tvm.get_global_func("testing.nop")
        threading.Thread(target=lambda: [nothing() for _ in iter(int, 1)], daemon=True).start()
    """,
    "a full disk under an object file": """
        tirx.build(Builder().func(), "llvm").write_to_file("/dev/full", "o")
    """,
    "a workspace that does not fit": """
        runtime = ctypes.CDLL(os.path.join(tvm.__path__[0], "lib", "libtvm_runtime.so"))
        runtime.TVMBackendAllocWorkspace(1, 0, ctypes.c_uint64(2**60), 1, 8)
    """,
    "a float64 sine for AMD": """
        tvm.register_global_func("tvm_callback_rocm_bitcode_path", lambda: [], override=True)
        with Builder() as code:
            y, thread = code.array("y", "float64"), te.thread_axis("threadIdx.x")
            with code.nested(lambda body: tirx.AttrStmt(thread, "thread_extent", 1, body)):
                code.store(y, 0, tirx.sin(y[0]))
        tirx.build(code.func(), tvm.target.Target({"kind": "rocm", "mcpu": "gfx90a"}))
    """,
}


@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's files and libraries")
@pytest.mark.parametrize("cause", FATAL)
def test_the_process_ends_without_a_python_exception(cause, capfd):
    if "daemon" in cause and sys.version_info >= (3, 13):
        pytest.skip("later releases of Python put such a thread to sleep")
    prelude = """
        import ctypes, os, resource, threading, tvm
        from tvm import te, tirx
        from resize_tvm._tvm.builder import Builder
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"""
    process = start_python(prelude + FATAL[cause])
    process.communicate(timeout=180)
    assert process.returncode != 0 and 'File "<string>"' not in capfd.readouterr().err
