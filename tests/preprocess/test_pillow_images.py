"""A PIL image's memory is read safely, on every release of Pillow."""

import numpy as np
import pytest
from PIL import Image
from pipelines import photo

from resize_tvm import Preprocess
from resize_tvm.preprocess import pillow_images
from resize_tvm.preprocess.pillow_images import stored_pixels

BANDS = {1: np.s_[..., 0], 2: np.s_[..., ::3], 3: np.s_[..., :3], 4: np.s_[...]}


@pytest.fixture(params=["installed", "11.2"])
def release(request, monkeypatch):
    """Release 11.2 leaks what it exports, so there every image must be copied."""
    if request.param == "11.2":
        monkeypatch.setattr(pillow_images, "_RELEASE", (11, 2))
        monkeypatch.setattr(Image.Image, "__arrow_c_array__", None, raising=False)


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "I", "I;16", "I;16B", "F", "RGB", "CMYK"])
def test_every_mode_is_read_as_stored(mode, release):
    image = Image.frombytes(mode, (13, 9), (photo(9, 13, 4) // 2).tobytes())
    want = np.asarray(image)[2:8, 1:]
    got = stored_pixels(image, (2, 1, 8, 13))[BANDS[len(image.getbands())]]
    np.testing.assert_array_equal(got != 0 if mode == "1" else got, want, strict=True)


@pytest.mark.skipif(pillow_images._RELEASE < (11, 3), reason="this Pillow's images are copied")
def test_rgb_is_not_copied():
    view = stored_pixels(image := Image.new("RGB", (5, 4)))
    image.putpixel((1, 2), (7, 8, 9))
    assert view[2, 1, :3].tolist() == [7, 8, 9]


@pytest.mark.parametrize(("mode", "size"), [("L", 1), ("P", 1), ("I;16", 2), ("RGBX", 4)])
@pytest.mark.parametrize(("gap", "direction"), [(0, 1), (8, 1), (0, -1)])
def test_an_image_that_maps_a_buffer_and_claims_to_be_writable(mode, size, gap, direction):
    memory = photo(9, 13 * size + gap, 1)
    image = Image.frombuffer(mode, (13, 9), memory, "raw", mode, 13 * size + gap, direction)
    image.readonly = False  # Exporting this crashes Pillow 11 and 12.
    assert stored_pixels(image).tobytes() == image.tobytes()


def test_an_image_in_several_blocks():
    x, before = photo(900, 121), Image.core.get_block_size()
    Image.core.set_block_size(2**16)
    try:
        scattered = Image.fromarray(x)
    finally:
        Image.core.set_block_size(before)
    np.testing.assert_array_equal(
        stored_pixels(scattered, (5, 1, 890, 99))[..., :3], x[5:890, 1:99]
    )


@pytest.mark.parametrize("suffix", ["png", "jpg", "gif", "bmp", "tif", "webp"])
@pytest.mark.parametrize("how", ["left", "closed", "stream"])
def test_a_closed_file_is_named(suffix, how, tmp_path):
    Image.fromarray(photo(20, 20)).save(path := tmp_path / f"image.{suffix}")
    with path.open("rb") as stream, Image.open(stream if how == "stream" else path) as image:
        pass
    if how == "closed":
        image.close()
    if suffix == "webp" and how != "closed":  # Pillow reads this format whole when it opens it.
        pillow_images.load(image)
        return
    with pytest.raises(ValueError, match="closed"):
        Preprocess(8)(image)
