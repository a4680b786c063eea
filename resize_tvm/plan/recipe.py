"""`Recipe`: the checked arguments of a `Preprocess`, and the resize that they ask of an image."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import NamedTuple

from topi_ref import conventions
from topi_ref.conventions import pillow_rules
from topi_ref.sizes import Size, is_known, minimum, round_up, select
from topi_ref.spec import Spec

from .placement import Placement, by_shorter_side, fitted
from .plan import Pass, Plan
from .torch_passes import takes_small_kernel, torch_pass

FORMAT_VERSION = 2
"""Version 1 ends at ``layout``. The defaults of the later fields keep its meaning."""
_FACTORS = {"multiply": (1 / 255,), "divide": (3, 1 / 765), "none": ()}
"""For each scaling, the float32 factors that a byte is multiplied by, in turn.

torchvision's ``ToDtype`` multiplies by 1 / 255 and its ``ToTensor`` divides by 255, which rounds
half of the bytes otherwise. The two factors of "divide" give that quotient exactly, for every byte.
"""
_ROUNDED_BY_SIZE = {
    "torch": (),
    "pillow": ("nearest", "box"),
    "opencv": ("nearest", "nearest-exact"),
}
"""The modes whose samples depend on a library's float rounding, and so need fixed lengths."""


class Packing(NamedTuple):
    """How an image stores its channels.

    A pixel takes ``pixel`` bytes, of which the first ``channels`` are used: RGBX has 3 of 4. They
    may be ``reversed``, as in a BGR view. ``pixel`` is 0 if each channel is a plane of its own.
    """

    channels: int
    pixel: int
    reversed: bool = False


class Recipe(NamedTuple):
    """The arguments of a `Preprocess`, after checking.

    ``mode`` is the library's own name for the filter. ``release`` is Pillow's version, or empty.
    ``pad``, ``mean`` and ``std`` have one value or one for each channel.

    Only another library's pipeline sets the rest: a ``size`` of None keeps the image's, ``scaling``
    is a key of `_FACTORS`, and ``trim`` is taken off the resized length of the longer side.
    """

    size: int | tuple[int, int] | None
    max_size: int | None
    crop: tuple[int, int] | None
    pad: tuple[int, ...] | None
    like: str
    release: str
    mode: str
    antialias: bool
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    dtype: str
    layout: str
    multiple: int | None = None
    anchor: str = "centre"
    enlarge: bool = True
    scaling: str = "multiply"
    trim: int = 0

    def to_json(self) -> str:
        return json.dumps({"version": FORMAT_VERSION, **self._asdict()})

    @classmethod
    def from_json(cls, text: str) -> Recipe:
        fields = json.loads(text)
        if (version := fields.pop("version")) not in (1, FORMAT_VERSION):
            raise ValueError(f"the Preprocess has format version {version}: upgrade resize-tvm")
        fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return cls(**fields)

    def result_channels(self, given: int) -> int:
        """The result's channels for an image with ``given``. Grey is repeated to match mean."""
        wanted = max(len(values or ()) for values in (self.pad, self.mean, self.std))
        if wanted > 1 and given not in (1, wanted):
            raise ValueError(f"the image has {given} channels, but mean, std or pad has {wanted}")
        return max(given, wanted)

    @property
    def factors(self) -> tuple[float, ...] | None:
        """What scales a byte to the result's floats, or None if the result is bytes."""
        return None if self.dtype == "uint8" else _FACTORS[self.scaling]

    @property
    def keeps_labels(self) -> bool:
        """Whether the result for one channel holds only its values, and one value of padding."""
        picks = self.mode.startswith("nearest")
        return picks and self.dtype == "uint8" and self.result_channels(1) == 1

    @property
    def has_margins(self) -> bool:
        """Whether some image might not fill the result."""
        if self.crop is None:
            return self.multiple > 1 if self.multiple else self.pad is not None
        if self.size is None or self.max_size or not self.enlarge:
            return True
        least = (self.size, self.size) if isinstance(self.size, int) else self.size
        return self.crop[0] > least[0] or self.crop[1] > least[1]

    def placements(self, height: Size, width: Size) -> tuple[Placement, Placement]:
        """The placements of the rows and of the columns, for an image of this size."""
        size, frame = self.size, self.crop
        if isinstance(size, int):
            rows, columns = by_shorter_side(height, width, size, self.max_size)
        elif size is None or self.pad is None:
            rows, columns = size or (height, width)
        else:
            (rows, columns), frame = fitted(height, width, *size), size
        if self.trim:
            rows -= select(height > width, self.trim, 0)
            columns -= select(height > width, 0, self.trim)
        if not self.enlarge:
            rows, columns = minimum(rows, height), minimum(columns, width)
        if self.multiple:
            frame = round_up(rows, self.multiple), round_up(columns, self.multiple)
        if frame is None:
            return Placement.whole(rows), Placement.whole(columns)
        crops, pads = self.crop is not None, self.has_margins
        return (
            Placement.framed(rows, frame[0], self.anchor, crops=crops, pads=pads),
            Placement.framed(columns, frame[1], self.anchor, crops=crops, pads=pads),
        )

    def spec(self, shape: tuple[int, int, int], size: tuple[int, int]) -> Spec:
        """The library's resize of an HWC array to a height and a width."""
        if self.like == "pillow":
            return conventions.pillow(shape, "uint8", size[::-1], self.mode, version=self.release)
        if self.like == "opencv":
            return conventions.opencv(shape, "uint8", size[::-1], interpolation=self.mode)
        batch = 1, shape[2], *shape[:2]
        spec = conventions.torch(batch, "uint8", size, mode=self.mode, antialias=self.antialias)
        return Spec(shape, "uint8", tuple(a.moved(a.axis - 2) for a in spec.axes), spec.arithmetic)

    def takes_symbols(self, height: Size, width: Size, channels: int) -> bool:
        """Whether the plan that `resize` makes for symbolic lengths is right for this image."""
        if self.mode in _ROUNDED_BY_SIZE[self.like]:
            return False
        # OpenCV has special code for halving. It rounds as linear does only for 1, 3 or 4 channels.
        area, odd = self.mode == "area", channels not in (1, 3, 4)
        if self.like != "opencv" or not (area or (odd and self.mode.startswith("linear"))):
            return True
        if not is_known(height, width):
            return False
        rows, columns = (each.resized for each in self.placements(height, width))
        grows = rows > height or columns > width
        return (height, width) != (2 * rows, 2 * columns) and not (area and grows)

    def height_goes_first(self, height: Size, width: Size) -> Size:
        """Whether the library resizes the height before the width, which changes its bytes."""
        if self.like != "pillow":
            return False
        size = [each.resized for each in self.placements(height, width)]
        return pillow_rules.height_goes_first((height, width), size, self.release)

    def resize(
        self, shape: tuple[Size, Size, int], height_first: bool, channels_last: Size = False
    ) -> Plan:
        """The plan that resizes a dense HWC array, cropped to the part that the recipe keeps.

        ``channels_last`` says that torch would see more than three channels in that format.
        """
        places = self.placements(*shape[:2])
        size = places[0].resized, places[1].resized
        exact = self.like != "torch" and is_known(*shape) and size != shape[:2]
        spec = self.spec(shape, size) if exact else _sample(self)
        rule = spec.axes[0].rule
        passes = {a: Pass.between(a, rule, shape[a], size[a]) for a in (0, 1)}
        if exact:  # A spec leaves out an axis that it would only copy, but a crop needs the pass.
            passes |= {each.axis: each for each in Plan.of(spec).passes}
        elif self.like == "torch":
            small = takes_small_kernel(1, size, False) | channels_last
            options = {"dtype": "uint8", "align_corners": False, "small_kernel": small}
            passes = {a: torch_pass(a, rule, shape[a], size[a], None, **options) for a in passes}
        order = (passes[0], passes[1]) if height_first else (passes[1], passes[0])
        plan = Plan(shape, "uint8", order, spec.arithmetic, 0, "uint8")
        return plan.windowed({axis: (p.first, p.count) for axis, p in enumerate(places)})


@lru_cache(maxsize=64)
def _sample(recipe: Recipe) -> Spec:
    """The spec at an arbitrary size, to read off the rule and arithmetic that all sizes share."""
    return recipe.spec((7, 7, 3), (5, 5))
