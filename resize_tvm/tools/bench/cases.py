"""The fixed lists of resizes that the suites time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from .case import Case, Size

_PAIRS = (((224, 224), (64, 64)), ((270, 268), (224, 224)), ((256, 256), (1024, 1024)))
_BOTH_WAYS = [pair[::step] for pair in _PAIRS for step in (1, -1)]
_PHOTO = (3279, 4928), (567, 852)
_CURVES = ("bilinear", "bicubic")
_PHOTOGRAPHS = (375, 500), (720, 1280), (1080, 1920)
_MODEL_INPUT = 224, 224
_FEATURE_MAPS = (64, (56, 56)), (256, (40, 40)), (32, (128, 128)), (512, (14, 14))
_LAYOUTS = "nchw", "nhwc"


def uint8() -> Iterator[Case]:
    layouts = (("nhwc", 3), ("nhwc", 4), ("nchw", 1), ("nchw", 3), ("nchw", 4))
    for (layout, channels), antialias, mode in itertools.product(layouts, (True, False), _CURVES):
        for source, to in _BOTH_WAYS:
            yield Case("uint8", channels, source, to, mode, antialias, layout)
    for mode, (source, to) in itertools.product(_CURVES, _BOTH_WAYS):
        yield Case("uint8", 3, source, to, mode, True, "nhwc", "via-float")


def floats() -> Iterator[Case]:
    images = (((270, 268), (224, 224)), ((256, 256), (1024, 1024)), ((1024, 1024), (256, 256)))
    for mode, (source, to) in itertools.product(_CURVES, images):
        yield Case("float32", 3, source, to, mode)
    yield Case("float32", 3, (720, 1280), (600, 1066))
    yield Case("float32", 256, (40, 40), (80, 80))
    yield Case("float32", 21, (64, 64), (512, 512))
    yield Case("float32", 3, (256, 256), (512, 512), "nearest")
    yield Case("float32", 256, (40, 40), (80, 80), "nearest")
    yield Case("float32", 64, (56, 56), (112, 112), layout="nhwc")
    yield Case("float32", 128, (80, 80), (50, 50), layout="nhwc")


def photo() -> Iterator[Case]:
    for mode in (*_CURVES, "lanczos"):
        yield Case("uint8", 3, *_PHOTO, mode, True, "nhwc")


def quantized() -> Iterator[Case]:
    for mode, scale in itertools.product(("nearest", "bilinear"), (0.5, 2.0)):
        yield Case("quint8", 32, (32, 32), scale, mode)
    yield Case("quint8", 3, (720, 1280), 0.83333)


def quantized_long() -> Iterator[Case]:
    dtypes, scales = ("quint8", "qint8", "qint32"), (0.1, 0.5, 1.0, 2.0)
    grid = itertools.product(dtypes, ("nchw", "reversed"), ("nearest", "bilinear"), scales)
    for dtype, layout, mode, scale in grid:
        yield Case(dtype, 512, (512, 512), scale, mode, layout=layout)


def threads() -> Iterator[Case]:
    """Small cases, which a second thread must not slow down, and then compute-bound ones."""
    yield Case("uint8", 3, (32, 32), (48, 48), layout="nhwc")
    for source, to in (*_BOTH_WAYS[:2], _PAIRS[1]):
        yield Case("uint8", 3, source, to, "bilinear", True, "nhwc")
    yield Case("float32", 3, *_PAIRS[1])
    yield Case("uint8", 3, (1080, 1920), (720, 1280), "bicubic", True, "nhwc")
    yield Case("float32", 3, (1080, 1920), (720, 1280), "lanczos", True)
    yield Case("uint8", 3, *_PHOTO, "lanczos", True, "nhwc")


def _rgb(source: Size, mode: str = "bilinear", antialias: bool = True, variant: str = "") -> Case:
    """Returns the case that resizes a uint8 HWC photograph to a model's input size."""
    return Case("uint8", 3, source, _MODEL_INPUT, mode, antialias, "nhwc", variant=variant)


def reductions() -> Iterator[Case]:
    sources = (672, 672), *_PHOTOGRAPHS[1:], (1536, 2048), (2160, 3840), (3000, 4480)
    return itertools.starmap(_rgb, itertools.product(sources, _CURVES))


def thumbnails() -> Iterator[Case]:
    grid = itertools.product((*_PHOTOGRAPHS, (3000, 4000)), _CURVES, [False], ("", "opencv"))
    return itertools.starmap(_rgb, grid)


def libraries() -> Iterator[Case]:
    """Cases in another library's integer arithmetic, each timed against that library alone."""
    pairs = [(source, _MODEL_INPUT) for source in _PHOTOGRAPHS[::2]]
    pairs += [((1080, 1920), (720, 1280)), ((480, 640), (1080, 1440))]
    for sizes, mode in itertools.product(pairs, ("bilinear", "linear-exact")):
        yield Case("uint8", 3, *sizes, mode, layout="nhwc", variant="opencv")
    for sizes, mode in itertools.product(pairs, _CURVES):
        yield Case("uint8", 4, *sizes, mode, True, "nhwc", variant="pillow")
    maps = (21, (33, 33), (257, 257)), (64, (56, 56), (112, 112)), (256, (20, 20), (40, 40))
    for sizes_in_channels in ((3, *pairs[0]), *maps):
        yield Case("int8", *sizes_in_channels, layout="nhwc", variant="tflite")


def feature_maps() -> Iterator[Case]:
    for mode, (channels, source) in itertools.product(("nearest", "bilinear"), _FEATURE_MAPS):
        yield Case("float32", channels, source, 2.0, mode, layout="nhwc")


def dynamic() -> Iterator[Case]:
    for dtype, source in itertools.product(("uint8", "float32"), _PHOTOGRAPHS[::2]):
        yield replace(_rgb(source), dtype=dtype, layout="nchw")
    yield _rgb(_PHOTOGRAPHS[1], "bicubic")
    yield Case("float32", 3, _PHOTOGRAPHS[1], _MODEL_INPUT)
    for mode, layout in itertools.product(("nearest", "bilinear"), _LAYOUTS):
        yield Case("float32", *_FEATURE_MAPS[0], 2.0, mode, layout=layout)


def epilogue() -> Iterator[Case]:
    """The mean and scale are per channel, except in "scalar" cases. "planar" also transposes."""
    for source in _PHOTOGRAPHS[::2]:
        yield replace(_rgb(source), layout="nchw")
        yield from (_rgb(source, variant=variant) for variant in ("", "scalar", "planar"))
    yield Case("float32", 3, _PHOTOGRAPHS[0], _MODEL_INPUT)


def crops() -> Iterator[Case]:
    """Each case stands for many crops, whose sizes vary around ``source``."""
    return (_rgb((side, side), variant="crop") for side in (120, 224, 320, 500, 900, 1500))


def builds() -> Iterator[Case]:
    """Each case stands for many inputs, whose sizes vary around ``source``."""
    yield _rgb(_PHOTOGRAPHS[0])
    yield _rgb(_PHOTOGRAPHS[0], "bicubic", False, "opencv")
    yield Case("float32", 3, _PHOTOGRAPHS[0], _MODEL_INPUT)
    yield Case("float32", 16, (40, 40), 2.0, "nearest", layout="nhwc")


def stock() -> Iterator[Case]:
    """ "bare" targets a bare "llvm", "packed" is NCHW8c, and "symbolic" has symbolic lengths."""
    images = (3, _PHOTOGRAPHS[0], _MODEL_INPUT), (3, (128, 128), (300, 300))
    maps = (64, (28, 28), (56, 56)), (64, (80, 80), (50, 50))
    for mode, target in itertools.product(("nearest", *_CURVES), ("", "bare")):
        for sizes, layout in itertools.product((*images, *maps), _LAYOUTS):
            yield Case("float32", *sizes, mode, layout=layout, variant=target)
        yield Case("float32", *maps[0], mode, variant=f"packed {target}")
        yield Case("float32", *images[0], mode, variant=f"symbolic {target}")
        yield Case("float32", *maps[0], mode, layout="nhwc", variant=f"symbolic {target}")


def every_mode() -> Iterator[Case]:
    """Each case stands for many photographs, whose sides run from 240 to 1,600."""
    image = _rgb((920, 920))
    yield from (replace(image, mode=mode) for mode in _CURVES)
    plain = replace(image, antialias=False)
    yield from (replace(plain, mode=mode) for mode in ("nearest", "nearest-exact", *_CURVES))
    yield replace(plain, mode="area", dtype="float32")  # torch has no area for uint8.
    yield replace(plain, variant="align-corners")
    yield replace(image, to=0.4, variant="scale-factor")
    yield replace(plain, to=0.4, mode="nearest", variant="scale-factor")


def any_photograph() -> Iterator[Case]:
    """Each case stands for many photographs, whose sides run from 300 to 1,100."""
    yield _rgb((700, 700), antialias=False, variant="opencv")
    yield _rgb((700, 700), "bicubic", variant="pillow")


def tiny() -> Iterator[Case]:
    """Calls whose time is nearly all Python."""
    yield from (Case("float32", 1, (8, 8), (16, 16), variant=kind) for kind in ("", "numpy"))
    yield Case("float32", 1, (8, 8), (16, 16), layout="nhwc", variant="opencv")


def gradients() -> Iterator[Case]:
    work = (
        (64, (56, 56), (112, 112)),  # Decoders double their feature maps.
        (256, (40, 40), (80, 80)),
        (512, (14, 14), (28, 28)),
        (21, (64, 64), (512, 512)),  # A segmentation's scores
        (64, (112, 112), (56, 56)),
        (3, (224, 224), (512, 512)),
        (3, (512, 512), (224, 224)),
    )
    for sizes, mode, layout in itertools.product(work, ("nearest", *_CURVES), _LAYOUTS):
        case = Case("float32", *sizes, mode, layout=layout)
        yield case
        if case.shrinks and mode != "nearest":
            yield replace(case, antialias=True)


def pipelines() -> Iterator[Case]:
    sources = (375, 500), (480, 640), (768, 1024), (1080, 1920), (1536, 2048), (3264, 2448)
    for variant in ("tensor centre-crop", "tensor random-crop", "pil centre-crop"):
        yield from (_rgb(source, variant=variant) for source in sources)


def observers() -> Iterator[Case]:
    """Tensors whose qparams are chosen. They are not resized."""
    tensors = (3, (32, 32)), (3, (512, 512)), (256, (56, 56))
    grid = itertools.product(tensors, ("tensor", "channel"), ("affine", "symmetric"))
    for tensor, extent, scheme in grid:
        yield Case("float32", *tensor, 1.0, f"per_{extent}_{scheme}", variant="qparams")
