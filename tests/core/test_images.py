import hashlib
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from prcnn_jax.core.errors import PhotoError
from prcnn_jax.core.images import inspect_photo, read_view

# pytest undoes the decoder's own filters.
pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Image size")

ROWS, COLUMNS = np.mgrid[:48, :64]
PHOTO = np.stack([COLUMNS * 4, ROWS * 5, 128 + 100 * np.sin(ROWS * COLUMNS / 500)], -1)
PHOTO = PHOTO.astype(np.uint8)
GREY = PHOTO[..., 0] // 2 + PHOTO[..., 1] // 2


def error(pixels, expected):
    assert pixels.dtype == np.uint8 and pixels.shape == expected.shape
    return np.abs(pixels.astype(int) - expected).mean()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize(
    "name, mode, options",
    [
        ("plain.jpg", "RGB", {}),
        ("UPPER.JPG", "RGB", {}),
        ("progressive.jpg", "RGB", {"progressive": True}),
        ("cmyk.jpg", "CMYK", {}),
        ("cmyk.tif", "CMYK", {}),
        ("lab.tif", "LAB", {}),
        ("really png.jpg", "RGB", {"format": "PNG"}),
        ("alpha.png", "RGBA", {}),
        ("palette.png", "P", {}),
        ("palette.gif", "P", {}),
        ("a.webp", "RGB", {}),
        ("a.avif", "RGB", {}),
        ("a.bmp", "RGB", {}),
        ("a.tiff", "RGB", {"compression": "tiff_lzw"}),
        ("mésange 山雀.png", "RGB", {}),
        ("broken exif.jpg", "RGB", {"exif": b"Exif\0\0II*\0\x08\0\0\0\xff\xff\x12"}),
        ("nonsense exif.png", "RGB", {"exif": b"Exif\0\0nonsense"}),
    ],
)
def test_every_encoding_gives_the_plain_photo(tmp_path, name, mode, options):
    image = Image.fromarray(PHOTO)
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / name, **options)
    assert error(read_view(tmp_path / name, 64).pixels, PHOTO) < (7 if mode == "P" else 5)
    photo = inspect_photo(tmp_path / name)
    assert (photo.width, photo.height) == (64, 48)
    assert hashlib.sha256((tmp_path / name).read_bytes()).hexdigest().startswith(photo.digest)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_grey_and_sixteen_bits_keep_their_brightness(tmp_path, suffix):
    path, grey = tmp_path / f"a{suffix}", np.dstack([GREY] * 3)
    for stored, expected in [
        (GREY, grey),
        (GREY.astype(np.uint16) * 257, grey),
        (PHOTO[..., ::-1].astype(np.uint16) * 257, PHOTO),
        *([(GREY.astype(np.float32) / 255, grey)] if suffix == ".tif" else []),
    ]:
        cv2.imwrite(str(path), stored)
        assert error(read_view(path, 64).pixels, expected) == 0


def test_what_is_transparent_is_white():
    clear = np.dstack([PHOTO, np.zeros_like(GREY)])
    assert (read_view(clear, 64).pixels == 255).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_gives_the_upright_photo(tmp_path, orientation, suffix):
    turned = PHOTO.swapaxes(0, 1)
    stored = [PHOTO, PHOTO[:, ::-1], PHOTO[::-1, ::-1], PHOTO[::-1]]
    stored += [turned, turned[::-1], turned[::-1, ::-1], turned[:, ::-1]]
    path = tmp_path / f"a{suffix}"
    Image.fromarray(stored[orientation - 1]).save(path, exif=exif(orientation))
    if suffix == ".jpg":
        assert error(cv2.imread(str(path))[..., ::-1], PHOTO) < 4
    view, photo = read_view(path, 64), inspect_photo(path)
    assert view.photo_size == (photo.width, photo.height) == (64, 48)
    assert error(view.pixels, PHOTO) < 4
    assert error(read_view(path, 30, (10.0, 20.0, 40.0, 40.0)).pixels, PHOTO[20:40, 10:40]) < 4


def test_a_large_photo_is_seen_small_and_a_region_of_it_sharp(tmp_path):
    image = Image.new("L", (6000, 4000), 90)
    stripes = np.tile(np.array([0, 0, 255, 255], np.uint8), (200, 50))
    image.paste(Image.fromarray(stripes), (5000, 3000))
    image.save(tmp_path / "a.jpg", quality=90)
    whole = read_view(tmp_path / "a.jpg", 600)
    assert whole.pixels.shape == (400, 600, 3) and whole.region == (0, 0, 6000, 4000)
    assert abs(whole.pixels[303:317, 503:517].mean() - 128) < 4
    region = read_view(tmp_path / "a.jpg", 200, (5000.0, 3000.0, 5200.0, 3200.0))
    assert error(region.pixels[..., 0], stripes) < 4


@pytest.mark.parametrize(
    "size, seen", [((1, 1), (100, 100)), ((30, 400), (100, 8)), ((3000, 1), (1, 100))]
)
def test_odd_shapes_fit_the_canvas(tmp_path, size, seen):
    Image.new("RGB", size, (9, 99, 199)).save(tmp_path / "a.jpg")
    view = read_view(tmp_path / "a.jpg", 100)
    assert error(view.pixels, np.full((*seen, 3), (9, 99, 199))) < 2
    assert view.on_canvas(100).shape == (100, 100, 3)


@pytest.mark.parametrize("read", [inspect_photo, lambda path: read_view(path, 32)])
class TestRefusals:
    @pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".gif", ".bmp", ".avif"])
    def test_a_file_cut_short(self, tmp_path, read, suffix):
        path = tmp_path / f"a{suffix}"
        Image.fromarray(PHOTO).save(path)
        whole = path.read_bytes()
        for length in (10, len(whole) // 2, len(whole) * 9 // 10):
            path.write_bytes(whole[:length])
            with pytest.raises(PhotoError, match=path.name):
                read(path)

    @pytest.mark.parametrize(
        "name, content, cause",
        [
            ("a.jpg", b"", "empty file"),
            ("a.jpg", b"<html>404</html>", "not a JPEG"),
            ("a.jpg", None, "no such file"),
            ("a.heic", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "Export it as JPEG"),
        ],
    )
    def test_what_is_no_photo(self, tmp_path, read, name, content, cause):
        if content is not None:
            (tmp_path / name).write_bytes(content)
        with pytest.raises(PhotoError, match=f"{name}: .*{cause}"):
            read(tmp_path / name)

    def test_a_raw_file_is_not_read_as_its_thumbnail(self, tmp_path, read):
        Image.fromarray(PHOTO).save(tmp_path / "a.NEF", "TIFF")
        with pytest.raises(PhotoError, match="raw file"):
            read(tmp_path / "a.NEF")

    @pytest.mark.parametrize("side", [13_000, 60_000])
    def test_too_many_pixels_by_the_header_alone(self, tmp_path, read, side):
        path = tmp_path / "a.png"
        Image.new("L", (1, 1)).save(path)
        png = path.read_bytes()
        header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
        path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
        with pytest.raises(PhotoError, match="160 megapixels"):
            read(path)


@pytest.mark.parametrize("side", [32, max(PHOTO.shape)])
def test_an_array_gives_the_view_of_its_file(tmp_path, side):
    Image.fromarray(PHOTO).save(tmp_path / "a.png")
    np.testing.assert_equal(vars(read_view(PHOTO, side)), vars(read_view(tmp_path / "a.png", side)))


@pytest.mark.parametrize("array", [PHOTO / 255, PHOTO.transpose(2, 0, 1), PHOTO[:0], PHOTO[0, 0]])
def test_an_array_that_is_no_photo_is_refused(array):
    with pytest.raises(PhotoError, match="array: "):
        read_view(array, 32)
