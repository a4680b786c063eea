"""`Geometry`: where `Preprocess` put an image, so that a model's boxes can be mapped back."""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple

import numpy as np


class Geometry(NamedTuple):
    """The point (x, y) of an image is at (x * scale_x + offset_x, y * scale_y + offset_y).

    Coordinates count from the outer corner of the first pixel, as those of boxes do.
    """

    scale_x: float
    scale_y: float
    offset_x: float
    offset_y: float

    def to_image(self, points: Any) -> Any:
        """Map ``points`` of the result back to the image, as a new float array or tensor.

        Their last axis alternates x and y, as a box (left, top, right, bottom) does.
        """
        if isinstance(form := getattr(points, "format", None), Enum) and "WH" in form.name:
            raise ValueError(f"boxes of format {form.name} hold sizes: convert them to XYXY")
        mapped = points * 1.0 if hasattr(points, "shape") else np.array(points, float)
        if not mapped.ndim or mapped.shape[-1] % 2:
            raise ValueError(f"shape {tuple(mapped.shape)} does not end in pairs of x and y")
        mapped[..., 0::2] = (mapped[..., 0::2] - self.offset_x) / self.scale_x
        mapped[..., 1::2] = (mapped[..., 1::2] - self.offset_y) / self.scale_y
        return mapped
