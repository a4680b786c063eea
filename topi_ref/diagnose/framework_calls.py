"""The TensorFlow, JAX, ONNX, TOPI and TFLite calls that `identify` tries after those in `calls`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .. import conventions
from ..conventions import jax_rules, tensorflow_rules, tflite_rules
from ..spec import Spec
from .calls import Family, Job, LibraryCall, Scales, families, keywords

_FLAGS: tuple[dict[str, Any], ...] = ({}, {"align_corners": True}, {"half_pixel_centers": True})
_NHWC = "NHWC"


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


def _image_families(job: Job) -> Iterator[Family]:
    def family(library: str, convention: Any, line: str, **options: Any) -> Family:
        return Family(library, partial(_image_call, job, convention, line, options))

    for method in tensorflow_rules.FILTERS:
        # If no axis shrinks, antialias matters only to bicubic, where it turns off the table of
        # weights.
        differs = method == "bicubic" or (job.shrinks and method not in ("nearest", "area"))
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


def _jax_families(job: Job) -> Iterator[Family]:
    for method in jax_rules.RULES:
        if method != "cubic-pytorch":  # With antialias, the default, it equals "cubic".
            yield Family("JAX", partial(_jax_call, job, {"method": method}))
        if method == "cubic-pytorch" or (job.shrinks and method not in ("nearest", "area")):
            yield Family("JAX", partial(_jax_call, job, {"method": method, "antialias": False}))


def _reference_call(
    job: Job, convention: Callable[..., Spec], options: dict[str, Any]
) -> LibraryCall:
    """Returns a call of `topi_ref.resize`, for a library that has no one-line call of its own."""
    shape = job.layout.shape if "[" in job.source else "x.shape"
    spec = f'topi_ref.conventions.{convention.__name__}({shape}, "{job.dtype}", '
    line = f"topi_ref.resize({job.source}, {spec}{keywords(options)}))"
    return line, convention(job.layout.shape, job.dtype, **options)


def _onnx_call(job: Job, options: dict[str, Any], scales: Scales) -> LibraryCall:
    if scales is None:
        if options.get("coordinate_transformation_mode") == "half_pixel_symmetric":
            raise ValueError("with sizes, this is half_pixel")
        return _reference_call(job, conventions.onnx, {"sizes": list(job.out_shape), **options})
    given = dict(zip(job.layout.spatial, scales, strict=True))
    every = [given.get(position, 1) for position in range(len(job.out_shape))]
    return _reference_call(job, conventions.onnx, {"scales": every, **options})


def _onnx_families(job: Job) -> Iterator[Family]:
    roundings = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    methods: list[dict[str, Any]] = [{"mode": "nearest", "nearest_mode": r} for r in roundings]
    for mode in ({"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "cubic_coeff_a": -0.5}):
        for blur in [{}, {"antialias": 1}] if job.shrinks else [{}]:
            methods.append({**mode, **blur})
            if blur or mode["mode"] == "cubic":
                methods.append({**mode, **blur, "exclude_outside": 1})
    maps = ["half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric"]
    maps += ["pytorch_half_pixel"] * (1 in job.sizes)
    for name, method in itertools.product(maps, methods):
        call = partial(_onnx_call, job, {**method, "coordinate_transformation_mode": name})
        yield Family("ONNX", call, None if name == "align_corners" else 0.0)


def _topi_call(job: Job, options: dict[str, Any], _: Scales) -> LibraryCall:
    placed = {"size": job.sizes, "layout": job.layout.letters, **options}
    return _reference_call(job, conventions.topi, placed)


def _topi_families(job: Job) -> Iterator[Family]:
    methods: list[dict[str, Any]] = [
        {"method": "nearest_neighbor", "rounding_method": "floor"},
        {"method": "nearest_neighbor", "rounding_method": "round"},
        {"method": "linear"},
        {"method": "cubic"},
        {"method": "cubic", "bicubic_alpha": -0.5},
    ]
    for name, method in itertools.product(("half_pixel", "asymmetric", "align_corners"), methods):
        options = {**method, "coordinate_transformation_mode": name}
        yield Family("TOPI", partial(_topi_call, job, options))


def every_family(job: Job) -> list[Family]:
    """Returns the calls to try, in the order in which equally good matches are listed."""
    if not job.layout.letters:
        return [*_jax_families(job), *_onnx_families(job)]
    found = families(job) + list(_image_families(job) if len(job.sizes) == 2 else ())
    found += *_jax_families(job), *_onnx_families(job), *_topi_families(job)
    return sorted(found, key=lambda family: family.library == "TFLite")
