"""A `Preprocess` as a C library, for every size of image: writing one, and loading it again.

Note [Exported library]
-----------------------
The library is the operator (Note [Operator]) with nothing left to look up: the interpreter, the
bytecode of every path, and all the routines that those name. It has a *variant* for each recipe and
`Packing`, which is what a `PreprocessFamily` is::

    NAME_run, NAME_shape     the C interface, in NAME.h
    NAME_variant             any variant by its number, for `load`
    NAME_description         `MARKER` and then JSON: the recipes, variants and CPU features

`exporting` writes it, with its C functions from `entry` and its header from `header`. `loading`
reads it, and imports no TVM.
"""

from __future__ import annotations

from enum import IntEnum

FORMAT_VERSION = 1
MARKER = b"resize-tvm exported library\n"
FORMATS = {"GREY": 1, "RGB": 3, "RGBX": 4}
"""The pixel formats of the C interface. Each is numbered by the bytes in a pixel."""


class Status(IntEnum):
    """What the C functions return."""

    OK, BAD_ARGUMENT, BAD_BOX, TOO_LARGE, SHORT_OUTPUT, NO_MEMORY, BAD_CPU = range(7)
