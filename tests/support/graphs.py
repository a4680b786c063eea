"""Random torch graphs around a resize, and their outcomes through each importer.

``python tests/support/graphs.py 0 500`` counts the outcomes of 500 graphs.
"""

import collections
import contextlib
import functools
import gc
import io
import logging
import random
import re
import sys
import warnings

import models
import numpy as np
import torch
import torch.nn.functional as F

import resize_tvm

ROUTES = ("export", "fx", "onnx", "torchscript")
"""The last two are torch's two ONNX exporters."""

# Each step turns the 4-D tensor y into another. x is the input. A field is drawn from FIELDS.
STEPS = """
y[:, :, {start}:{end}]
y[..., {start}:{end}:{step}]
y[:, {small}:]
y[:, :, : x.shape[2] // 2 + 1, : x.shape[3] - {small}]
y[..., y.shape[3] // 3 : y.shape[3] // 3 + 4]
y.narrow({axis}, {small}, 2)
y.chunk(2, {axis})[{small}]
y.split([1, y.shape[{axis}] - 1], {axis})[1]
y[{index}][None]
y[:, {index}].unsqueeze(1)
y * y[:, :, {index}, None]
y - y[..., -1:]
y.select({axis}, {index}).unsqueeze({axis}) + y
y[:, :, [0, -1, 1]]
y[:, :, [[0], [-2]], [1, 0, -1]]
y.index_select({axis}, torch.tensor([1, 0, 1]))
y.index_select({axis}, torch.arange(0, y.shape[{axis}], 2))
y.gather({axis}, (y > {level}).long())
y.gather({axis}, y.argmax({axis}, keepdim=True))
y.scatter({axis}, y.argmax({axis}, keepdim=True), 0.25)
y.index_put((torch.tensor([-1]),), y[:1] * 2)
F.pad(y, ({amount}, {amount}, {amount}, {amount}), value=0.5)
F.pad(y, ({small}, 1, 1, {small}), mode={padding!r})
F.pad(y, (0, -y.shape[3] % 4, 0, y.shape[2] % 2))
y.flip({axis})
y.flip(2, 3)
y.roll({index}, {axis})
y.transpose(2, 3)
y.permute(1, 0, 3, 2)
y.reshape(1, -1, y.shape[3], y.shape[2])
y.flatten(2)[:, :, y.shape[3] :].reshape(y.shape[0], y.shape[1], -1, y.shape[3])
y.flatten(0, 1)[None]
y.flatten(2).unflatten(2, (y.shape[3], -1))
F.pixel_shuffle(y.repeat(1, 4, 1, 1), 2)
torch.cat([y, y * 2], {axis})
torch.cat([y[:, :, 1:], y[:, :, :1]], 2)
torch.stack([y, -y], 4).flatten(3)
torch.cat([F.interpolate(x, y.shape[2:]).flatten(0, 1), y.flatten(0, 1)])[None]
y.repeat(1, 1, 2, 1)
y[:, :, :1].expand(-1, -1, x.shape[2], -1)
y.mean({axis}, keepdim=True).expand_as(y) - y
y + torch.arange(y.shape[3])
y * torch.ones_like(y[:, :1])
torch.where(y > {level}, y, y[..., :1])
torch.maximum(y, y.flip({axis}))
(y > {level}).float() + y
(y * 3.1 + 0.013).to(torch.{whole}).float()
y.double().float()
F.max_pool2d(y, {window}, 2, {small}, ceil_mode={flag})
F.avg_pool2d(y, {window}, 2, {small}, {flag}, {flag})
F.adaptive_avg_pool2d(y, (3, 2))
F.adaptive_avg_pool2d(y, 1) * y
y.clone(); y.mul_(2)
y.clone(); y[:, :, 1:3].add_(1)
""".strip().splitlines()
RESIZES = """
F.interpolate(y, scale_factor={scale}, mode={mode!r})
F.interpolate(y, size=(7, 9), mode={mode!r})
F.interpolate(y, size=x.shape[2:], mode={mode!r})
F.interpolate(y, size=(y.shape[2] + 3, y.shape[3] * 2), mode="bilinear", align_corners=True)
""".strip().splitlines()
FIELDS = {
    "start": ("", 1, 2, -3, -5, -99),
    "end": ("", -1, -2, 4, 7, 99),
    "step": (1, 2, 3),
    "small": (0, 1),
    "axis": (2, 3, -1),
    "index": (0, 1, -1, -2),
    "level": (0.4137, 0.6171),
    "amount": (0, 1, 2, -1),
    "padding": ("reflect", "replicate", "circular"),
    "whole": ("int32", "int64"),
    "window": (2, 3),
    "flag": (False, True),
    "scale": (2.0, 1.5, 0.75),
    "mode": ("nearest", "bilinear", "bilinear", "bicubic"),
}


def _module(lines):
    names = {"torch": torch, "F": F}
    body = "".join(f"    y = {line}\n" for line in lines)
    exec(f"def forward(self, x):\n    y = x\n{body}    return y", names)
    return type("Graph", (torch.nn.Module,), {"forward": names["forward"]})().eval()


def _filled(step, rng):
    """``step`` with its fields drawn. One step has one axis."""
    axis = rng.choice(FIELDS["axis"])

    def draw(field):
        value = axis if field[1] == "axis" else rng.choice(FIELDS[field[1]])
        return repr(value) if field[2] else str(value)

    return re.sub(r"\{(\w+)(!r)?\}", draw, step)


def _is_steady(module, x):
    """Whether ``module`` runs, and no comparison or cast in it hangs on a rounding error."""
    try:
        y = module(torch.from_numpy(x))
        nudged = module(torch.from_numpy(x + 4e-6 * (models.noise(x.shape, seed=1) - 0.5)))
    except (IndexError, RuntimeError):
        return False
    return 0 < y.numel() < 20_000 and torch.allclose(y, nudged, atol=1e-3)


def _is_close(got, want):
    return np.allclose(got, want, rtol=1e-4, atol=1e-4)


class Graph:
    """Two to six steps and a resize. Three graphs in four have a dynamic height and width."""

    def __init__(self, seed):
        rng, self.dynamic, self.lines = random.Random(seed), seed % 4 != 0, []
        heights, widths = rng.sample(range(6, 20), 3), rng.sample(range(6, 20), 3)
        shapes = [(2, 2, h, w) for h, w in zip(heights, widths, strict=True)]
        self.example, *others = map(models.noise, shapes)
        self.inputs = others if self.dynamic else [self.example]
        pools = [STEPS] * rng.randint(2, 6)
        pools.insert(rng.randint(0, len(pools)), RESIZES)
        for pool in pools:
            for _ in range(50):
                lines = [*self.lines, _filled(rng.choice(pool), rng)]
                if all(_is_steady(_module(lines), x) for x in (self.example, *others)):
                    self.lines = lines
                    break
        self.module, self._program = _module(self.lines), None

    def __str__(self):
        shapes = [x.shape for x in (self.example, *self.inputs)]
        return "\n".join([f"{shapes}, dynamic={self.dynamic}", *(f"  y = {s}" for s in self.lines)])

    def program(self):
        dims = dict.fromkeys((2, 3) * self.dynamic, torch.export.Dim.AUTO)
        example = (torch.from_numpy(self.example),)
        self._program = self._program or torch.export.export(
            self.module, example, None, dynamic_shapes=[dims]
        )
        return self._program

    def exported(self, route):
        """What the framework makes of the graph: an importer's arguments, and its own runner."""

        def on_arrays(module):
            return lambda x: module(torch.from_numpy(x)).numpy()

        if route == "export":
            return [self.program()], on_arrays(self.program().module())
        if route == "fx":
            shape = models.lengths(2, 2, "h", "w") if self.dynamic else self.example.shape
            traced = torch.fx.symbolic_trace(self.module)
            return [traced, [(shape, "float32")]], on_arrays(traced)
        if route == "onnx":
            model = torch.onnx.export(self.program(), opset_version=18, verbose=False).model_proto
        else:
            axes = {"x": {2: "h", 3: "w"}} if self.dynamic else None
            options = {"input_names": ["x"], "dynamic_axes": axes, "opset_version": 18}
            example = (torch.from_numpy(self.example),)
            torch.onnx.export(self.module, example, file := io.BytesIO(), dynamo=False, **options)
            model = models.onnx.load_from_string(file.getvalue())
        for dim in model.graph.input[0].type.tensor_type.shape.dim:
            if dim.dim_param.isdigit():  # The export has frozen it, which onnxruntime overlooks.
                dim.dim_value = int(dim.dim_param)
        return [model], lambda x: models.onnxruntime(model, x)

    def _is_a_tie(self, x, got):
        """Whether we give torch's result for nearest, whose coordinates onnxruntime rounds."""
        nearest = any(re.search(r"nearest|interpolate\(x", line) for line in self.lines)
        eager = self.module(torch.from_numpy(x)).numpy()
        return nearest and got.shape == eager.shape and _is_close(got, eager)

    def outcome(self, route):
        """One of "right", "disputed", "refused", "failed" and "wrong", and the reason.

        A refusal names a node or a guard, and any other error is a failure. The outcome is "unrun"
        if the framework itself exports or runs nothing.
        """
        arguments, cases = None, []
        with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
            arguments, judge = self.exported(route)
        for x in self.inputs if arguments else ():
            with contextlib.suppress(Exception):
                cases.append((x, judge(x)))
        if not cases:
            return "unrun", ""
        importer = {"export": "from_exported_program", "fx": "from_fx"}.get(route, "from_onnx")
        try:
            run = models.compiled(getattr(resize_tvm, importer)(*arguments))
            for x, want in cases:
                got = run(x)
                if (got.shape, got.dtype) != (want.shape, want.dtype):
                    return "wrong", f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
                if not (_is_close(got, want) or self._is_a_tie(x, got)):
                    return "wrong", f"off by {np.abs(got - want).max()} at {x.shape}"
                if not _is_close(got, want):
                    return "disputed", f"onnxruntime's nearest is not torch's at {x.shape}"
        except Exception as error:
            named = isinstance(error, ValueError) and re.search("node '|only where", str(error))
            return "refused" if named else "failed", f"{type(error).__name__}: {error}"
        return "right", ""


def _remember_tables():
    """Keeps torch from listing all its operators again for each export, which doubles its time."""
    from torch._export import utils
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    listing = functools.cache(utils._collect_all_valid_cia_ops_for_namespace)
    utils._collect_all_valid_cia_ops_for_namespace = listing


def main(first, last):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    _remember_tables()
    counts = {route: collections.Counter() for route in ROUTES}
    for seed in range(first, last):
        graph = Graph(seed)
        gc.freeze()  # Collections would otherwise walk the objects of torch and TVM.
        outcomes = {route: graph.outcome(route) for route in ROUTES}
        for route, (outcome, reason) in outcomes.items():
            counts[route][outcome] += 1
            if reason:
                print(f"{seed} {route} {outcome}: {reason[:300]}")
        if any(reason for _, reason in outcomes.values()):
            print(graph)
        if seed % 10 == 9 or seed == last - 1:
            print(f"to seed {seed}:", {r: dict(count) for r, count in counts.items()}, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
