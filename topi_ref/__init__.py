"""An exact NumPy reference for the resizes of ONNX, torch, TensorFlow, Pillow and others."""

from . import conventions
from .cache.memoization import memoize
from .conformance.case import cases
from .conformance.known import parametrize
from .conformance.run import conform
from .diagnose.assertion import assert_matches
from .diagnose.identification import identify
from .reference.evaluator import resize
from .reference.gradient import resize_gradient
from .reference.grids import affine_grid_python, grid_sample_python
from .reference.pools import (
    adaptive_pool,
    roi_align_nchw_python,
    roi_align_nhwc_python,
    roi_pool_nchw_python,
)
from .reference.quantize import choose_qparams
from .reference.topi_testing import (
    crop_and_resize_python,
    resize1d_python,
    resize2d_python,
    resize3d_python,
)
from .spec import Spec

__all__ = [
    "Spec",
    "adaptive_pool",
    "affine_grid_python",
    "assert_matches",
    "cases",
    "choose_qparams",
    "conform",
    "conventions",
    "crop_and_resize_python",
    "grid_sample_python",
    "identify",
    "memoize",
    "parametrize",
    "resize",
    "resize1d_python",
    "resize2d_python",
    "resize3d_python",
    "resize_gradient",
    "roi_align_nchw_python",
    "roi_align_nhwc_python",
    "roi_pool_nchw_python",
]
