"""The TensorFlow, JAX and TFLite calls that `identify` tries, in addition to those in `calls`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

from .. import conventions
from ..conventions import jax_rules, tensorflow_rules, tflite_rules
from .calls import Family, Job, LibraryCall, Scales, families, keywords

_FLAGS: tuple[dict[str, Any], ...] = ({}, {"align_corners": True}, {"half_pixel_centers": True})
_NHWC = "NHWC"
_LATER = {"TensorFlow": 1, "JAX": 1, "ONNX": 2, "TOPI": 2, "TFLite": 2}
"""The order of equally good matches: common libraries first, calls of `topi_ref` itself last."""


def _image_call(
    job: Job, convention: Any, line: str, options: dict[str, Any], _: Scales
) -> LibraryCall:
    """``line`` is a format string with two fields: the images, and the keyword arguments."""
    spec = convention(job.layout.shape_in(_NHWC), job.dtype, job.sizes, **options)
    if spec.out_dtype != job.dtype:
        raise ValueError("the library would return another dtype")
    view, back = job.views(_NHWC)
    shown = {name: value for name, value in options.items() if name != "method" or "v1" not in line}
    arguments = keywords({"size": job.sizes, **shown})
    return line.format(view, arguments) + back, job.layout.adopt(spec, _NHWC)


def _jax_call(job: Job, options: dict[str, Any], _: Scales) -> LibraryCall:
    spec = conventions.jax(job.layout.shape, job.dtype, job.out_shape, **options)
    if spec.out_dtype != job.dtype or job.dtype.endswith("64"):
        raise ValueError("JAX would return another dtype")
    return f"np.asarray(jax.image.resize({job.source}, {job.out_shape}, {keywords(options)}))", spec


def _image_families(job: Job, shrinks: bool) -> Iterator[Family]:
    def family(library: str, convention: Any, line: str, **options: Any) -> Family:
        return Family(library, partial(_image_call, job, convention, line, options))

    for method in tensorflow_rules.FILTERS:
        # If no axis shrinks, antialias matters only to bicubic, where it turns off the table of
        # weights.
        differs = method == "bicubic" or (shrinks and method not in ("nearest", "area"))
        for blur in [{}, {"antialias": True}][: 1 + differs]:
            line = "tf.image.resize({}, {}).numpy()"
            yield family("TensorFlow", conventions.tensorflow, line, method=method, **blur)
    for method, flags in itertools.product(tensorflow_rules.V1_METHODS, _FLAGS[:2]):
        name = method.replace("nearest", "nearest_neighbor")
        line = f"tf.compat.v1.image.resize_{name}({{}}, {{}}).numpy()"
        yield family("TensorFlow", conventions.tensorflow_v1, line, method=method, **flags)
    if job.dtype != "float32":  # On floats, TFLite has TensorFlow's rule.
        shape = job.layout.shape_in(_NHWC)
        line = f'topi_ref.resize({{}}, topi_ref.conventions.tflite({shape}, "{job.dtype}", {{}}))'
        for method, flags in itertools.product(tflite_rules.METHODS, _FLAGS):
            yield family("TFLite", conventions.tflite, line, method=method, **flags)


def _families(job: Job) -> Iterator[Family]:
    shrinks = any(m < n for n, m in zip(job.layout.shape, job.out_shape, strict=True))
    if job.layout.letters and len(job.sizes) == 2:
        yield from _image_families(job, shrinks)
    for method in jax_rules.RULES:
        if method != "cubic-pytorch":  # With antialias, the default, it equals "cubic".
            yield Family("JAX", partial(_jax_call, job, {"method": method}))
        if method == "cubic-pytorch" or (shrinks and method not in ("nearest", "area")):
            yield Family("JAX", partial(_jax_call, job, {"method": method, "antialias": False}))


def every_family(job: Job) -> list[Family]:
    """Returns the calls to try, in the order in which matches are listed."""
    found = *families(job), *_families(job)
    return sorted(found, key=lambda family: _LATER.get(family.library, 0))
