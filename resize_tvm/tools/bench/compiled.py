"""Jobs that time what ``tvm.compile`` makes of our operators and passes."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

import numpy as np
import tvm
from tvm import relax, te, tirx, topi

import topi_ref

from ...backends.scheduling import schedule
from ...frontends.optimize import OptimizeResize
from ...topi import choose_qparams, resize
from .case import Case
from .peers import library_runner, stock_resize
from .race import Expected, Reference, Runner, race
from .results import Row
from .settings import Settings

_MEAN, _SCALE = np.array([[123.7, 116.3, 103.5], [1 / 58.4, 1 / 57.1, 1 / 57.4]], "float32")
_PACKED_CHANNELS = 8


def _function(func: tirx.PrimFunc, target: Any, inputs: list[Any], shape: Any) -> Runner:
    """Compiles ``func``, whose last argument is its result, of ``shape``."""
    y = tvm.runtime.empty(tuple(map(int, shape)), str(func.params[-1].dtype))
    call = partial(tirx.build(func, target)["main"], *map(tvm.runtime.tensor, inputs), y)
    return Runner(call, lambda _: y.numpy(), allocates=False)


def _model(case: Case, x: np.ndarray, lengths: Any, settings: Settings) -> Runner:
    """Compiles a model of one resize, whose input has a height and width of ``lengths``."""
    from ...frontends.fx_importer import from_fx

    torch = settings.peer("torch")
    graph = torch.fx.symbolic_trace(lambda x: torch.nn.functional.interpolate(x, *case.arguments))
    inputs = [(case.shape(lengths), case.dtype)]
    module = from_fx(graph, inputs, default_image_layout=case.layout.upper())
    executable = tvm.compile(OptimizeResize(settings.target)(module), settings.target)
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    return Runner(partial(main, tvm.runtime.tensor(x)))


def model(row: Row, case: Case, settings: Settings) -> None:
    """Times a static model under `OptimizeResize`, beside torch."""
    x = case.data()
    ours, peers = _model(case, x, case.source, settings), library_runner(case, x, settings)
    race(row, [ours], {"torch": peers}, Reference(case, x), settings.rounds)


def dynamic(row: Row, case: Case, settings: Settings) -> None:
    """Times a model whose height and width are symbolic, beside the same model static."""
    x, symbols = case.data(), (tirx.Var("h", "int64"), tirx.Var("w", "int64"))
    ours, static = (_model(case, x, lengths, settings) for lengths in (symbols, case.source))
    race(row, [ours], {"static": static}, Reference(case, x), settings.rounds)


def epilogue(row: Row, case: Case, settings: Settings) -> None:
    """Times a resize, a cast and ``(x - mean) * scale`` as one function, beside the resize."""
    x, target = case.data(), settings.target
    data = te.placeholder(x.shape, case.dtype)
    resized = resize(data, case.spec)
    func = schedule(te.create_prim_func([data, resized]), target)
    alone = _function(func, target, [x], resized.shape)._replace(read=None)
    # A scalar is part of the function, and the values for each channel are arguments.
    arrays = [] if case.has("scalar") else [a.reshape(case.shape((1, 1))) for a in (_MEAN, _SCALE)]
    tensors = [te.placeholder(a.shape, "float32") for a in arrays]
    scalars = [float(_MEAN[0]), float(_SCALE[0])]
    mean, scale = tensors or scalars
    out = (topi.cast(resized, "float32") - mean) * scale
    mean, scale = arrays or scalars
    want = (topi_ref.resize(x, case.spec).astype("float32") - mean) * scale
    if case.has("planar"):
        out, want = topi.transpose(out, (0, 3, 1, 2)), case.channels_first(want)
    func = schedule(te.create_prim_func([data, *tensors, out]), target)
    fused = _function(func, target, [x, *arrays], out.shape)
    race(row, [fused], {"resize alone": alone}, Expected(want, 1e-5), settings.rounds)


def stock(row: Row, case: Case, settings: Settings) -> None:
    """Times stock TOPI's resize under `schedule`, beside the same function with no schedule."""
    x = case.data() / np.float32(3)  # Whole numbers would hide a change of rounding.
    layout = case.layout.upper()
    if case.has("packed"):
        x = np.moveaxis(x.reshape(1, -1, _PACKED_CHANNELS, *case.source), 2, -1)
        layout = f"NCHW{_PACKED_CHANNELS}c"
    shape, out_shape, size = list(x.shape), list(x.shape), list(case.size)
    for k, axis in enumerate(map(layout.index, "HW")):
        out_shape[axis] = size[k]
        if case.has("symbolic"):
            shape[axis], size[k] = tirx.Var(f"n{k}", "int64"), tirx.Var(f"m{k}", "int64")
    keywords = {**case.keywords("topi"), "size": size, "layout": layout}
    func = stock_resize(te.placeholder(shape, case.dtype), **keywords)
    target = "llvm" if case.has("bare") else settings.target
    ours, plain = (_function(f, target, [x], out_shape) for f in (schedule(func, target), func))
    race(row, [ours], {"unscheduled": plain}, Expected(plain.result()), settings.rounds)


def qparams(row: Row, case: Case, settings: Settings) -> None:
    """Times `choose_qparams` beside a ready-made observer of torch's. The mode is its qscheme."""
    torch, x = settings.peer("torch"), case.data()[0] - 100
    axis = 0 if "channel" in case.mode else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch has deprecated this package.
        from torch.ao.quantization import MinMaxObserver, PerChannelMinMaxObserver

        kind = MinMaxObserver if axis is None else PerChannelMinMaxObserver
        observer, tensor = kind(qscheme=getattr(torch, case.mode)), torch.from_numpy(x)
    theirs = Runner(lambda: (observer(tensor), observer.calculate_qparams())[1], np.hstack)
    data = te.placeholder(x.shape, "float32")
    outputs = choose_qparams(data, "quint8", axis=axis, symmetric="symmetric" in case.mode)
    func = schedule(te.create_prim_func([data, *outputs]), settings.target)
    function, shape = tirx.build(func, settings.target)["main"], () if axis is None else len(x)

    def ours() -> Any:
        results = np.empty(shape, "float32"), np.empty(shape, "int32")
        function(x, *results)
        return results

    judge = Expected(theirs.result())
    race(row, [Runner(ours, np.hstack)], {"torch": theirs}, judge, settings.rounds)
