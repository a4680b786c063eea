"""Images and arrays as people make them, and outputs that are whole or absent."""

import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, TiffImagePlugin

from resize_tvm.tools import files
from topi_ref.atomic import replacing


def noise(rng, *shape, dtype="uint8"):
    return rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def turned(orientation=6):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize(
    ("mode", "channels", "dtype", "name"),
    [
        ("L", (), "uint8", "grey.PNG"),
        ("LA", (2,), "uint8", "a b.png"),
        ("RGB", (3,), "uint8", "été à Paris.BMP"),
        ("RGBA", (4,), "uint8", "alpha.webp"),
        ("CMYK", (4,), "uint8", "print.TIF"),
        ("I;16", (), "uint16", "deep.png"),
        ("I;16", (), "uint16", "deep.tiff"),
    ],
)
def test_an_image_keeps_its_pixels(tmp_path, rng, mode, channels, dtype, name):
    pixels = noise(rng, 5, 7, *channels, dtype=dtype)
    pixels[0, ..., -1] = 0  # WebP drops the colours under alpha 0 unless it is told not to.
    Image.frombytes(mode, (7, 5), pixels.tobytes()).save(tmp_path / name, lossless=True, exact=True)
    loaded = files.read(tmp_path / name)
    np.testing.assert_array_equal(loaded.array, pixels, strict=True)
    files.write(tmp_path / f"again {name}", loaded)
    again = files.read(tmp_path / f"again {name}")
    np.testing.assert_array_equal(again.array, pixels, strict=True)
    assert again.mode == mode


@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
@pytest.mark.parametrize("order", [[2, 1, 0], [2, 1, 0, 3]], ids=["RGB", "RGBA"])
def test_16_bit_colour_keeps_its_low_bytes(tmp_path, rng, name, order):
    pixels = noise(rng, 5, 7, len(order), dtype="uint16")
    cv2.imwrite(str(tmp_path / name), pixels[..., order])
    loaded = files.read(tmp_path / name)
    np.testing.assert_array_equal(loaded.array, pixels, strict=True)
    files.write(tmp_path / "out.png", loaded)
    written = cv2.imread(str(tmp_path / "out.png"), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(written[..., order], pixels, strict=True)


def test_16_bit_grey_with_alpha(tmp_path, rng):
    pixels = noise(rng, 5, 7, 2, dtype="uint16")
    files.write(tmp_path / "la.png", files.Loaded(pixels, "HWC"))
    np.testing.assert_array_equal(files.read(tmp_path / "la.png").array, pixels, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_deep_image_is_turned_as_pillow_turns_it(tmp_path, rng, orientation, name):
    image = Image.fromarray(noise(rng, 5, 7, dtype="uint16"))
    image.save(tmp_path / name, exif=turned(orientation))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    upright = ImageOps.exif_transpose(image)
    np.testing.assert_array_equal(files.read(tmp_path / name).array, upright)


def test_a_planar_16_bit_tiff(tmp_path, rng):
    planes = noise(rng, 3, 5, 7, dtype="uint16")
    tags = TiffImagePlugin.ImageFileDirectory_v2()  # Pillow itself writes no such pixels.
    for name, value in {
        "ImageWidth": 7,
        "ImageLength": 5,
        "BitsPerSample": (16, 16, 16),
        "PhotometricInterpretation": 2,
        "SamplesPerPixel": 3,
        "PlanarConfiguration": 2,
        "StripOffsets": (0, 70, 140),
        "StripByteCounts": (70, 70, 70),
    }.items():
        tags[ExifTags.Base[name]] = value
    with open(tmp_path / "a.tif", "wb") as file:
        tags.save(file)  # It counts the offsets from the end of the tags.
        file.write(planes.astype("<u2").tobytes())
    np.testing.assert_array_equal(files.read(tmp_path / "a.tif").array, planes.transpose(1, 2, 0))


def test_a_16_bit_png_keeps_its_profile(tmp_path, rng):
    picture = files.Loaded(noise(rng, 5, 7, 3, dtype="uint16"), "HWC", "RGB", b"a profile")
    files.write(tmp_path / "a.png", picture)
    assert files.read(tmp_path / "a.png").profile == b"a profile"


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.png"), ("CMYK", "a.bmp"), ("L", "a.webp")])
def test_a_profile_is_not_lost_with_its_colour_space(tmp_path, mode, name):
    picture = files.Loaded(np.zeros((2, 2, len(mode)), "uint8"), "HWC", mode, b"a profile")
    with pytest.raises(ValueError, match="would lose the ICC profile"):
        files.check_output(tmp_path / name, picture)
    files.write(tmp_path / "a.tif", picture)
    assert files.read(tmp_path / "a.tif").profile == b"a profile"


def test_a_palette_becomes_colours_and_keeps_its_transparency(tmp_path):
    image = Image.frombytes("P", (2, 1), bytes([1, 0]))
    image.putpalette([10, 20, 30, 40, 50, 60])
    image.save(tmp_path / "opaque.gif")
    image.save(tmp_path / "clear.png", transparency=0)
    assert files.read(tmp_path / "opaque.gif").array.tolist() == [[[40, 50, 60], [10, 20, 30]]]
    assert files.read(tmp_path / "clear.png").array.tolist() == [
        [[40, 50, 60, 255], [10, 20, 30, 0]]
    ]


def test_the_transparent_value_of_a_16_bit_png_becomes_alpha(tmp_path):
    Image.fromarray(np.array([[300, 44]], "uint16")).save(tmp_path / "a.png", transparency=300)
    files.write(tmp_path / "b.png", files.read(tmp_path / "a.png"))
    assert files.read(tmp_path / "b.png").array.tolist() == [[[300, 0], [44, 65535]]]


@pytest.mark.parametrize(
    ("name", "options"), [("a.avif", [cv2.IMWRITE_AVIF_DEPTH, 10]), ("a.jp2", [])]
)
def test_a_depth_that_pillow_would_cut_is_refused(tmp_path, rng, name, options):
    if name == "a.avif" and ".avif" not in Image.registered_extensions():
        pytest.skip("Pillow's wheels read AVIF from 11.3")
    pixels = noise(rng, 64, 64, 3)  # JPEG 2000's default of six resolutions needs such a size.
    cv2.imwrite(str(tmp_path / name), pixels)
    assert files.read(tmp_path / name).array.shape == pixels.shape
    cv2.imwrite(str(tmp_path / name), pixels.astype("uint16") << 2, options)
    with pytest.raises(ValueError, match="to 8 bits"):
        files.read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.sgi", "a.dds", "a.ico"])
def test_rarer_formats_of_more_than_8_bits_are_refused_too(tmp_path, name):
    path, picture = tmp_path / name, Image.new("RGBA", (16, 16))
    picture.save(path)
    assert files.read(path).array.shape == (16, 16, 4)
    data = path.read_bytes()
    if name == "a.sgi":
        picture.save(path, bpc=2)
    elif name == "a.dds":  # The header's four masks become those of 10:10:10:2.
        masks = np.array([0x3FF, 0x3FF << 10, 0x3FF << 20, 3 << 30], "<u4")
        path.write_bytes(data[:92] + masks.tobytes() + data[108:])
    else:
        files.write(tmp_path / "a.png", files.Loaded(np.zeros((16, 16, 4), "uint16"), "HWC"))
        path.write_bytes(data[: data.index(b"\x89PNG")] + (tmp_path / "a.png").read_bytes())
    with pytest.raises(ValueError, match="to 8 bits"):
        files.read(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("pages", "compression"), [(2, "raw"), (1, "tiff_lzw")])
def test_half_a_tiff_is_called_cut_short(tmp_path, pages, compression):
    path, page = tmp_path / "a.tif", FRAME.convert("RGB")
    page.save(path, save_all=True, append_images=[page] * (pages - 1), compression=compression)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(ValueError, match="cut short"):
        files.read(path)


def test_only_an_srgb_profile_may_be_left_out(tmp_path):
    def picture(space):
        profile = ImageCms.ImageCmsProfile(ImageCms.createProfile(space)).tobytes()
        return files.Loaded(np.zeros((2, 2, 3), "uint8"), "HWC", "RGB", profile)

    files.write(tmp_path / "a.bmp", picture("sRGB"))
    with pytest.raises(ValueError, match="would lose the ICC profile"):
        files.write(tmp_path / "b.bmp", picture("XYZ"))
    assert os.listdir(tmp_path) == ["a.bmp"]


def test_one_bit_becomes_grey(tmp_path):
    Image.fromarray(np.array([[True, False]])).save(tmp_path / "mask.png")
    assert files.read(tmp_path / "mask.png").array.tolist() == [[255, 0]]


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGB"), ("a.tif", "RGB"), ("a.png", "P")])
def test_exif_orientation_is_applied_once(tmp_path, rng, name, mode):
    image = Image.fromarray(noise(rng, 5, 7, 3)).convert(mode)
    image.save(tmp_path / name, exif=turned())
    files.write(tmp_path / "out.png", files.read(tmp_path / name))
    upright = np.rot90(np.asarray(image.convert("RGB")), -1)
    np.testing.assert_array_equal(files.read(tmp_path / "out.png").array, upright)


def test_the_colour_profile_is_kept(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "a.jpg", icc_profile=b"a profile")
    files.write(tmp_path / "b.png", files.read(tmp_path / "a.jpg"))
    assert files.read(tmp_path / "b.png").profile == b"a profile"


def test_cmyk_is_not_mistaken_for_rgba(tmp_path):
    Image.new("CMYK", (2, 2), (255, 0, 0, 0)).save(tmp_path / "cyan.tif")
    files.write(tmp_path / "cyan.png", files.read(tmp_path / "cyan.tif"))
    assert files.read(tmp_path / "cyan.png").array[0, 0].tolist() == [0, 255, 255]


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">u2"])
@pytest.mark.parametrize("order", "CF")
def test_npy_in_any_order_and_under_any_name(tmp_path, rng, dtype, order):
    values = noise(rng, 3, 5, 7).astype(dtype, order)
    with open(tmp_path / "array.PNG", "wb") as file:
        np.save(file, values)
    array = files.read(tmp_path / "array.PNG").array
    assert array.dtype.isnative
    assert array.flags.c_contiguous
    np.testing.assert_array_equal(array, values)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


def huge_header(path):
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)


def long_png(path):
    FRAME.save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 1, 2**27 + 5)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)


FRAME = Image.effect_noise((32, 32), 50)
UNREADABLE = {
    "is empty": ("a.png", lambda path: path.touch()),
    "a folder": ("a.png", lambda path: path.mkdir()),
    "neither an image": ("a.jpg", lambda path: path.write_text("<html>")),
    "Git LFS": ("a.png", lambda path: path.write_text("version https://git-lfs.github.com/spec")),
    "damaged or cut short": ("a.png", lambda path: (FRAME.save(path), cut_short(path))),
    "2 frames": ("a.tif", lambda path: FRAME.save(path, save_all=True, append_images=[FRAME])),
    "to 8 bits": ("a.ppm", lambda path: path.write_bytes(b"P6 1 1 65535 123456")),
    r"2\^27": ("a.png", long_png),
    "neither colour nor alpha": ("a.tif", lambda path: FRAME.convert("RGBX").save(path)),
    "object array": ("a.npy", lambda path: np.save(path, np.array([{}, 1], object))),
    "archive": ("a.npz", lambda path: np.savez(path, np.ones(3))),
    "complex128": ("a.npy", lambda path: np.save(path, np.ones((2, 2), complex))),
    r"\(0, 4\) is empty": ("a.npy", lambda path: np.save(path, np.ones((0, 4)))),
    "cut short": ("a.npy", huge_header),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_an_unreadable_file_is_named_with_the_cause(tmp_path, cause):
    name, make = UNREADABLE[cause]
    make(tmp_path / name)
    with pytest.raises(ValueError, match=f"cannot read .*{name}: .*{cause}"):
        files.read(tmp_path / name)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((3, 3), "HW"),
        ((9, 8, 3), "HWC"),
        ((1, 9, 8), "CHW"),
        ((2, 9, 8, 4), "NHWC"),
        ((2, 3, 9, 8), "NCHW"),
        ((1, 256, 40, 30), "NCHW"),
    ],
)
def test_a_plain_layout_is_inferred(shape, layout):
    assert files.layout_of(shape) == layout


@pytest.mark.parametrize("shape", [(3, 9, 3), (21, 64, 64), (1, 4, 4, 4), (1, 40, 40, 256)])
def test_a_doubtful_layout_is_asked_for(shape):
    with pytest.raises(ValueError, match="--layout"):
        files.layout_of(shape)


@pytest.mark.parametrize(
    ("name", "array", "layout", "cause"),
    [
        ("a.jpg", np.zeros((2, 2, 4), "uint8"), "HWC", "transparency"),
        ("a.jpg", np.zeros((2, 2), "uint16"), "HW", "uint16"),
        ("a.png", np.zeros((2, 2), "float32"), "HW", "float32"),
        ("a.png", np.zeros((2, 3, 2, 2), "uint8"), "NCHW", "one picture"),
        ("a.txt", np.zeros((2, 2), "uint8"), "HW", "extension"),
        ("a.ico", np.zeros((2, 2), "uint8"), "HW", "resize the picture again"),
        ("missing/a.npy", np.zeros((2, 2)), "HW", "no folder"),
    ],
)
def test_an_output_that_would_lose_data_is_refused(tmp_path, name, array, layout, cause):
    for function in (files.check_output, files.write):
        with pytest.raises(ValueError, match=f"cannot write .*{cause}"):
            function(tmp_path / name, files.Loaded(array, layout))
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["a.jpg", "a.gif"])
def test_an_input_too_wide_for_the_format_may_still_be_shrunk_into_it(tmp_path, name):
    panorama = files.Loaded(np.zeros((1, 70000), "uint8"), "HW")
    files.check_output(tmp_path / name, panorama)
    with pytest.raises(ValueError, match="cannot write"):
        files.write(tmp_path / name, panorama)


def test_an_uncompressed_grey_tiff_is_turned_upright(tmp_path, rng):
    Image.fromarray(pixels := noise(rng, 5, 7)).save(tmp_path / "a.tif", exif=turned())
    np.testing.assert_array_equal(files.read(tmp_path / "a.tif").array, np.rot90(pixels, -1))


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32"])
def test_a_tiff_keeps_its_sign(tmp_path, dtype):
    pixels = np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max]], dtype)
    formats = {ExifTags.Base.SampleFormat: 1 if dtype == "uint32" else 2}
    Image.fromarray(pixels.view("uint8" if dtype == "int8" else "int32")).save(
        tmp_path / "a.tif", tiffinfo=formats
    )
    if dtype == "uint32":  # Pillow writes 32 bits as signed, whatever it is told.
        signed, unsigned = (struct.pack("<HHII", *formats, 3, 1, kind) for kind in (2, 1))
        (tmp_path / "a.tif").write_bytes(
            (tmp_path / "a.tif").read_bytes().replace(signed, unsigned)
        )
    np.testing.assert_array_equal(files.read(tmp_path / "a.tif").array, pixels, strict=True)


def test_a_planar_array_is_written_as_its_picture(tmp_path, rng):
    planes = noise(rng, 1, 3, 5, 7)
    files.write(tmp_path / "a.png", files.Loaded(planes, "NCHW"))
    np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), planes[0].transpose(1, 2, 0))


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file(tmp_path, error):
    (tmp_path / "out").write_text("good")
    with pytest.raises(type(error)), replacing(tmp_path / "out") as file:
        file.write(b"half")
        raise error
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "good"}


def test_replacing_keeps_links_and_permissions(tmp_path):
    (tmp_path / "out").touch(0o600)
    (tmp_path / "link").symlink_to("out")
    with replacing(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "out").read_text() == "new"
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600
