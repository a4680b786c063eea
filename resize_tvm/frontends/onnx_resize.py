"""Converts an ONNX Resize, whose lengths, scales or roi may be known only at run time."""

from __future__ import annotations

from typing import Any

from tvm import relax, tirx

from topi_ref import conventions
from topi_ref.conventions import onnx_rules
from topi_ref.conventions.arguments import as_list, crop_regions, simplest_fraction
from topi_ref.sizes import equal, maximum, select
from topi_ref.spec import Spec
from topi_ref.spec.axis import MAX_LENGTH

from .._tvm.expressions import Expr, int64, is_symbolic
from ..plan.geometry import Ratio, region_parts
from ..plan.plan import Pass
from . import host_calls
from .emit import DynamicResize, emit_spec, stand_in
from .scalars import same, scaled_length
from .tensors import dtype_of, entries, shaped

_INPUTS = ("scales", "sizes", "roi")
_POLICY = "keep_aspect_ratio_policy"


class OnnxResize:
    """Converts one node. ``arguments`` are those of `conventions.onnx`, or Relax tensors."""

    def __init__(
        self, builder: relax.BlockBuilder, label: str, data: Expr, arguments: dict[str, Any]
    ) -> None:
        self.builder, self.label = builder, label
        self.data, self.shape = shaped(builder, data)
        self.options = {name: value for name, value in arguments.items() if name not in _INPUTS}
        self.rule = onnx_rules.rule(**self.options)
        self.axes = onnx_rules.listed_axes(self.options.get("axes"), len(self.shape))
        scales, sizes, self.roi = (self._read(role, arguments.get(role)) for role in _INPUTS)
        self.scales, self.sizes = (dict(zip(self.axes, v, strict=False)) for v in (scales, sizes))
        self.regions = {axis: self.roi[k :: len(self.axes)] for k, axis in enumerate(self.axes)}
        self.policy = self.options.get(_POLICY, b"stretch").decode() if sizes else "stretch"

    def _read(self, role: str, value: Any) -> list[Expr]:
        count = len(self.axes) * (2 if role == "roi" else 1)
        if isinstance(value, relax.Expr):
            value = entries(self.builder, value, count)
        return as_list(role, value, count) if value else []

    def emit(self) -> Expr:
        """Emits the resize and returns its result."""
        touched = [axis for axis in self.axes if not self._keeps(axis)]
        lengths = [n for axis in touched for n in (self.shape[axis], self.sizes.get(axis))]
        if not any(map(is_symbolic, [*lengths, *self.scales.values(), *self.roi])):
            return emit_spec(self.builder, self.data, self._spec(self.options))
        # Drop the policy: the aspect ratio of placeholder lengths would be meaningless.
        like = self._spec({name: v for name, v in self.options.items() if name != _POLICY})
        checks = self._checks()
        targets = self._from_sizes() if self.sizes else self._from_scales()
        resize = DynamicResize(self.builder, self.label, self.data)
        return resize.emit([self._pass(resize, k, *targets[k]) for k in touched], like, checks)

    def _crops(self, axis: int) -> bool:
        ends = self.regions[axis]
        return any(map(is_symbolic, ends)) or ends not in ([], [0, 1])

    def _keeps(self, axis: int) -> bool:
        """Whether ``axis`` is known at import time to stay unchanged."""
        if self._crops(axis) or self.policy != "stretch":
            return False
        if self.sizes:
            return same(self.sizes[axis], self.shape[axis])
        return not is_symbolic(self.scales.get(axis)) and self.scales.get(axis) == 1

    def _spec(self, options: dict[str, Any]) -> Spec:
        """Returns the spec, with a `stand_in` for every symbolic value."""
        shape = [stand_in(n, self.scales.get(axis, 1)) for axis, n in enumerate(self.shape)]
        return conventions.onnx(
            shape,
            dtype_of(self.data),
            scales=[1 if is_symbolic(scale) else scale for scale in self.scales.values()],
            sizes=[shape[axis] if is_symbolic(m) else m for axis, m in self.sizes.items()],
            roi=[0 if is_symbolic(end) else end for end in self.roi],
            **options,
        )

    def _checks(self) -> list[Expr]:
        """Emits run-time checks of the symbolic values, which the convention could not check."""
        upsamples = self.options["opset"] < 10
        low, least = ("at least 1", 1) if upsamples else ("above 0", host_calls.SMALLEST)
        box = [] if self.policy == "stretch" else [*self.sizes.values()]
        ranges = [
            ([*self.scales.values()], least, f"a scale must be {low} and within the limit of 2^27"),
            (self.roi, -MAX_LENGTH, "roi must be finite and within the limit of 2^27"),
            (box, 1, "a size must be from 1 to 2^27"),
        ]
        return [
            host_calls.check_range(self.builder, values, least, f"{self.label}: {message}")
            for values, least, message in ranges
            if any(map(is_symbolic, values))
        ]

    def _from_scales(self) -> dict[int, tuple[Expr, Ratio]]:
        """Returns each axis's output length, and its ratio of input to output as a fraction."""
        targets = {}
        for axis, scale in self.scales.items():
            m = scaled_length(self.shape[axis], scale, "float32")
            if is_symbolic(scale):
                parts = host_calls.denominator(self.builder, scale)
                ratio = parts, host_calls.numerator(self.builder, scale, parts)
                targets[axis] = m, ratio
            else:
                targets[axis] = m, (1 / simplest_fraction(scale, "float32")).as_integer_ratio()
        return targets

    def _from_sizes(self) -> dict[int, tuple[Expr, Ratio | None]]:
        """Like `_from_scales`, from ``sizes``. A ratio of None is that of the two lengths."""
        if self.policy == "stretch":
            return {axis: (m, None) for axis, m in self.sizes.items()}
        (p, q), *others = (
            (tirx.max(int64(self.shape[axis]), 1), int64(size)) for axis, size in self.sizes.items()
        )
        for n, size in others:
            decides = size * p < q * n if self.policy == "not_larger" else size * p > q * n
            p, q = tirx.Select(decides, n, p), tirx.Select(decides, size, q)
        return {axis: ((2 * q * self.shape[axis] + p) // (2 * p), (p, q)) for axis in self.axes}

    def _pass(self, resize: DynamicResize, axis: int, length: Expr, ratio: Ratio | None) -> Pass:
        n, m = resize.shape[axis], resize.out_length(axis, length)
        # ``sizes`` may list an empty batch, which must not cause a division by zero.
        p, q = map(resize.size, ratio) if ratio else (maximum(n, 1), maximum(m, 1))
        ends, region = self.regions[axis], []
        if any(map(is_symbolic, ends)):
            region = host_calls.crop_region(self.builder, *ends)
        elif self._crops(axis):
            region = [*region_parts(*crop_regions(ends, 1))]
        crop = [*map(resize.size, region)]
        made = Pass.between(axis, self.rule, n, m, (p, q), crop, scaled=bool(self.scales))
        origin = made.lattice.origin
        if self.options["opset"] < 11 and self.rule.filter == "nearest":
            # Before opset 11, nearest rounds up when it downsamples.
            origin = select(p > q, 2 * q - 1, 0)
        elif self.rule.coordinates == "tf_half_pixel_for_nn":
            origin = select(equal(p, q), 0, p)  # This mode leaves an axis of scale 1 unchanged.
        return made._replace(lattice=made.lattice._replace(origin=origin))
