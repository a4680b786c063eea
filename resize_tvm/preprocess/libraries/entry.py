"""The C functions of an exported library, as TIR. See Note [Exported library].

TVM's functions cannot return a status, so each of these writes it to the address that it is given
first. `_tvm.standalone` wraps them in the functions that the header declares.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tvm import tirx

from topi_ref.sizes import translate, variable
from topi_ref.spec import MAX_ELEMENTS
from topi_ref.spec.axis import MAX_LENGTH

from ..._tvm.builder import Variable, current, let
from ..._tvm.expressions import Expr, int64, itemsize
from ..._tvm.functions import address_of
from ..._tvm.native import call, finish, words_at
from ...plan.evaluation import in_tir
from ...plan.family import PreprocessFamily
from . import Status

_LONGEST_ROW = 2**35
"""No image has rows so far apart, and below it no address overflows."""


def _require(condition: Expr, status: Expr, otherwise: Status) -> None:
    with current().when(tirx.Not(condition)):
        current().store(words_at(status), 0, int64(int(otherwise)))
        finish()


class _Image(NamedTuple):
    """The checked part of an image that a call reads, and the lengths of its result."""

    variant: Expr
    top: Expr
    left: Expr
    height: Expr
    width: Expr
    channels: Expr
    rows: Expr
    columns: Expr


class Entry(NamedTuple):
    """Emits the functions. ``formats`` gives the position in ``variants`` of each pixel format."""

    variants: Sequence[PreprocessFamily]
    formats: Mapping[int, int]

    def _image(self, status: Expr, format_: Expr, height: Expr, width: Expr, box: Expr) -> _Image:
        code, variant, channels = current(), Variable(int64(-1)), Variable(int64(0))
        for number, position in self.formats.items():
            with code.when(format_ == number):
                variant.assign(int64(position))
                channels.assign(int64(self.variants[position].packing.channels))
        _require(tirx.all(variant.value >= 0, height > 0, width > 0), status, Status.BAD_ARGUMENT)
        _require(tirx.max(height, width) <= MAX_LENGTH, status, Status.TOO_LARGE)
        _require(height * width * format_ <= MAX_ELEMENTS, status, Status.TOO_LARGE)
        part = [Variable(value) for value in (int64(0), int64(0), height, width)]
        with code.when(box != 0):
            given = words_at(box)
            for k, each in enumerate(part):
                each.assign(given[k])
        top, left, rows, columns = (let(each.value) for each in part)
        for first, count, length in ((top, rows, height), (left, columns, width)):
            _require(tirx.all(first >= 0, count > 0, count <= length), status, Status.BAD_BOX)
            _require(first <= length - count, status, Status.BAD_BOX)
        chosen, made = let(variant.value), let(channels.value)
        lengths = self._result_lengths(status, rows, columns)
        _require(lengths[0] * lengths[1] <= MAX_ELEMENTS // made, status, Status.TOO_LARGE)
        return _Image(chosen, top, left, rows, columns, made, *lengths)

    def _result_lengths(self, status: Expr, height: Expr, width: Expr) -> list[Expr]:
        done = {variable("height"): height, variable("width"): width}
        lengths = []
        for place in self.variants[0].recipe.placements(*done):
            resized, length = (
                int64(translate(size, done, lambda *node: let(in_tir(*node))))
                for size in (place.resized, place.length)
            )
            _require(tirx.max(resized, length) <= MAX_LENGTH, status, Status.TOO_LARGE)
            lengths.append(length)
        return lengths

    def shape(
        self, status: Expr, format_: Expr, height: Expr, width: Expr, box: Expr, shape: Expr
    ) -> None:
        _require(shape != 0, status, Status.BAD_ARGUMENT)
        image, written = self._image(status, format_, height, width, box), words_at(shape)
        lengths = {"C": image.channels, "H": image.rows, "W": image.columns}
        for k, axis in enumerate(self.variants[0].recipe.layout):
            current().store(written, k, lengths[axis])

    def run(
        self,
        status: Expr,
        pixels: Expr,
        format_: Expr,
        height: Expr,
        width: Expr,
        row: Expr,
        box: Expr,
        out: Expr,
        out_bytes: Expr,
    ) -> None:
        image = self._image(status, format_, height, width, box)
        size = itemsize(self.variants[0].recipe.dtype)
        apart = tirx.any(height == 1, row >= width * format_, row <= 0 - width * format_)
        near = tirx.all(row < _LONGEST_ROW, row > -_LONGEST_ROW)
        addresses = tirx.all(pixels != 0, out != 0, out & int64(size - 1) == 0)
        _require(tirx.all(apart, near, addresses), status, Status.BAD_ARGUMENT)
        needed = image.channels * image.rows * image.columns * size
        _require(out_bytes.astype("uint64") >= needed.astype("uint64"), status, Status.SHORT_OUTPUT)
        corner = let(pixels + image.top * row + image.left * format_)
        # Grey is repeated for each channel, through a stride of 0 between its planes.
        self.variant(status, image.variant, corner, image.height, image.width, row, int64(0), out)

    def variant(
        self,
        status: Expr,
        number: Expr,
        pixels: Expr,
        height: Expr,
        width: Expr,
        row: Expr,
        plane: Expr,
        out: Expr,
    ) -> None:
        """The operator's three steps. The arguments are not checked."""
        code, one_thread = current(), int64(1)
        values = one_thread, height, width, row, plane
        inputs = code.allocate("inputs", len(values), "int64")
        for k, value in enumerate(values):
            code.store(inputs, k, value)
        bytecode = words_at(call("int64", "address_of_bytecodes"))[number]
        routines = call("int64", "address_of_routines")
        call("int32", "operator.reshape", bytecode, routines, address := address_of(inputs), 1)
        _require((record := let(words_at(address)[0])) > 0, status, Status.NO_MEMORY)
        failed = call("int32", "operator.run", record, pixels, out)
        call("int32", "operator.release", record)
        _require(failed == 0, status, Status.NO_MEMORY)
