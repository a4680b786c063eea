"""Each real library passes its own cases. Those behind a model are in test_conform.py."""

import cv2
import numpy as np
import PIL
import pytest
import torch
from packaging.version import Version
from PIL import Image

from topi_ref import conform, conventions, resize
from topi_ref.conformance.case import suite_of

LIBRARIES = {
    "torch": lambda x, **a: torch.nn.functional.interpolate(torch.from_numpy(x), **a),
    "pillow": lambda x, mode=None, **a: Image.fromarray(x).resize(**a),
    "opencv": cv2.resize,
}


def skip_if_old(convention):
    installed = {"pillow": PIL.__version__, "opencv": cv2.__version__}.get(convention)
    recorded = suite_of(convention).version
    if installed and Version(installed).major < Version(recorded).major:
        pytest.skip(f"the cases hold the values of {convention} {recorded}")


def torch_repeats_rows():
    """Whether this torch has the fault at a width of 1, which 2.16 has mended."""
    ramp = torch.arange(18.0).reshape(1, 1, 6, 3)
    column = torch.nn.functional.interpolate(ramp, (3, 1), mode="bilinear", antialias=True)
    return len(column.unique()) == 1


@pytest.mark.parametrize("convention", LIBRARIES)
def test_a_library_passes_its_own_cases(convention):
    skip_if_old(convention)
    report = conform(LIBRARIES[convention], convention)
    bugs = {failure.cause for failure in report.failures}
    repeats = convention == "torch" and torch_repeats_rows()
    assert bugs == ({"at width 1, the first row was repeated"} if repeats else set()), report
    assert not report.unsupported
    assert report.departures or convention == "torch", "an excuse that is not needed should go"


def test_pillow_passes_with_alpha_and_a_resize_that_ignores_it_is_told():
    def apart(x, mode, **arguments):
        return resize(x, conventions.pillow(x.shape, x.dtype, **arguments, version=13))

    skip_if_old("pillow")
    assert conform(LIBRARIES["pillow"], "pillow", mode=("RGBA", "LA"), strict=True).ok
    report = conform(apart, "pillow", mode="RGBA", shrink=False)
    assert {f.cause for f in report.failures} == {"mode was dropped"}


def test_torch_passes_in_bfloat16():
    def interpolate(x, **arguments):
        tensor = torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
        return torch.nn.functional.interpolate(tensor, **arguments)

    assert conform(interpolate, "torch", dtype="bfloat16").ok
