"""The C header of an exported library."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from string import Template

from ...plan.recipe import Recipe
from . import FORMAT_VERSION, FORMATS, Status

SIGNATURE = "/* Written by resize-tvm"
_MEANINGS = {
    Status.OK: "",
    Status.BAD_ARGUMENT: "a null or misaligned pointer, an unknown format, a length under 1, "
    "or overlapping rows",
    Status.BAD_BOX: "the box is empty, or reaches outside the image",
    Status.TOO_LARGE: "past 2^27 pixels a side or 2^36 elements, before or after resizing",
    Status.SHORT_OUTPUT: "out_bytes is less than the result needs",
    Status.NO_MEMORY: "malloc failed",
    Status.BAD_CPU: "this CPU lacks an instruction set that the library uses",
}
_ELEMENTS = {"uint8": "uint8_t", "float32": "float", "float64": "double"}
_HEADER = Template("""\
$signature, in version $version of its format, for $machine.
 *
 * $recipe
 *
 * The library needs libc and libm. Its functions run on the calling thread, and any number of
 * threads may call them at once. */
#ifndef ${NAME}_H
#define ${NAME}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What the functions return. After any error but NO_MEMORY, nothing has been written. */
enum {
$statuses
};

/* The formats of a pixel. The last byte of RGBX is ignored. */
enum {
$formats
};

/* One element of a result: $dtype. */
typedef $element ${name}_element;

/* A part of an image, in pixels. */
typedef struct {
  int64_t top, left, height, width;
} ${name}_box;

/* Writes the shape of the result, as $layout, for an image of this size. box may be NULL. */
int ${name}_shape(int64_t format, int64_t height, int64_t width, const ${name}_box *box,
    int64_t shape[3]);

/* Preprocesses the image, or its part box, into out, which is dense and must not overlap it.
 * pixels is the top left pixel, and row_bytes the distance to the next row, which may be negative.
 * box may be NULL. */
int ${name}_run(const uint8_t *pixels, int64_t format, int64_t height, int64_t width,
    int64_t row_bytes, const ${name}_box *box, ${name}_element *out, size_t out_bytes);

#ifdef __cplusplus
}
#endif

#endif
""")


def header(name: str, recipe: Recipe, shown: str, machine: str, formats: Iterable[int]) -> str:
    """Returns the header of the library ``name``, whose `Preprocess` is ``shown`` like this."""

    def constants(values: Mapping[str, tuple[int, str]]) -> str:
        lines = (
            f"  {name.upper()}_{key} = {number}," + (f" /* {meaning} */" if meaning else "")
            for key, (number, meaning) in values.items()
        )
        return "\n".join(lines)

    return _HEADER.substitute(
        signature=SIGNATURE,
        name=name,
        NAME=name.upper(),
        version=FORMAT_VERSION,
        machine=machine,
        recipe=shown,
        statuses=constants({each.name: (each.value, _MEANINGS[each]) for each in Status}),
        formats=constants({key: (k, "") for key, k in FORMATS.items() if k in formats}),
        dtype=recipe.dtype if recipe.dtype in _ELEMENTS else f"the bits of a {recipe.dtype}",
        element=_ELEMENTS.get(recipe.dtype, "uint16_t"),
        layout=recipe.layout,
    )
