"""The one image decoder: any ordinary photo becomes upright 8-bit RGB."""

import io
import math
import os
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import ExifTags, Image, UnidentifiedImageError

from prcnn_jax.core.errors import PhotoError
from prcnn_jax.core.files import sha256_of
from prcnn_jax.core.records import Box, Photo

MAX_PIXELS = 160_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}
)
_RAW_SUFFIXES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".srw"}
)
UNREADABLE_SUFFIXES = _RAW_SUFFIXES | {".heic", ".heif", ".hif", ".jxl", ".jp2"}
"""Photos that must be converted first: they are reported, never passed over."""
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF")
# Pillow's parsers let all of these through.
_DAMAGE = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    RuntimeError,
    TypeError,
    LookupError,
    struct.error,
)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

type Source = str | os.PathLike[str] | np.ndarray

# Pillow warns from 89 megapixels on; MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Odd metadata is common in photos whose pixels are sound.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.\w+ImagePlugin")


@dataclass(frozen=True)
class View:
    """A region of a photo, resized."""

    pixels: UInt8[np.ndarray, "height width 3"]
    region: Box
    """What the pixels show, in the upright original."""
    photo_size: tuple[int, int]
    """The upright original's width and height."""

    @property
    def frame(self) -> Float[np.ndarray, "4"]:
        """The region again, in the view's own pixels."""
        return np.array([0, 0, self.pixels.shape[1], self.pixels.shape[0]], np.float32)

    def on_canvas(self, side: int) -> UInt8[np.ndarray, "side side 3"]:
        """The pixels at the top left of a black square, so that all photos have one shape."""
        height, width, _ = self.pixels.shape
        return np.pad(self.pixels, ((0, side - height), (0, side - width), (0, 0)))


def read_view(
    source: Source, long_side: int | Callable[[Box], int], region: Box | None = None
) -> View:
    """Decode `region` of a photo (by default all of it) with its longer side `long_side` px.

    `long_side` may depend on the region, which for a whole photo is known only once it is open.
    """
    side_for = long_side if callable(long_side) else lambda _: long_side
    if region is None and isinstance(source, np.ndarray) and source.shape[2:] == (3,):
        height, width, _ = source.shape
        whole = (0.0, 0.0, float(width), float(height))
        # Pillow would only copy it three times.
        if source.dtype == np.uint8 and source.size and side_for(whole) == max(width, height):
            return View(source, whole, (width, height))
    with _opened(source) as image:
        orientation = _orientation(image)
        width, height = _upright_size(image, orientation)
        x0, y0, x1, y1 = region = region or (0.0, 0.0, float(width), float(height))
        scale = side_for(region) / max(x1 - x0, y1 - y0)
        # A JPEG decodes several times faster at a half, a quarter or an eighth of its size.
        image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        upright = _to_rgb(image)
        if orientation in _UPRIGHT:
            upright = upright.transpose(_UPRIGHT[orientation])
        across, down = upright.width / width, upright.height / height
        size = resized_size(region, side_for(region))
        far = (min(x1 * across, upright.width), min(y1 * down, upright.height))
        box = (x0 * across, y0 * down, *far)
        resized = upright.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3.0)
        return View(np.asarray(resized), region, (width, height))


def resized_size(region: Box, long_side: int) -> tuple[int, int]:
    """The width and height that `read_view` gives a region."""
    width, height = region[2] - region[0], region[3] - region[1]
    scale = long_side / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def inspect_photo(path: Path) -> Photo:
    """Prove that a file decodes to its end, and take its size and hash."""
    with _opened(path) as image:
        width, height = _upright_size(image, _orientation(image))
        image.draft(None, (1, 1))
        _to_rgb(image).load()
        return Photo(path, width, height, sha256_of(path)[:32])


def encode_jpeg(pixels: UInt8[np.ndarray, "height width 3"], quality: int = 85) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


@contextmanager
def _opened(source: Source) -> Iterator[Image.Image]:
    name = "array" if isinstance(source, np.ndarray) else os.fspath(source)
    too_large = f"{name}: more than {MAX_PIXELS // 10**6} megapixels. Save a smaller copy."
    try:
        with _open(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise PhotoError(too_large)
            yield image
    except PhotoError:
        raise
    except Image.DecompressionBombError:
        raise PhotoError(too_large) from None
    except FileNotFoundError:
        raise PhotoError(f"{name}: no such file.") from None
    except UnidentifiedImageError:
        cause = f"not a {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]} image. Export it as JPEG"
        raise PhotoError(f"{name}: {cause if os.path.getsize(name) else 'empty file'}.") from None
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"damaged or cut short ({error})"
        raise PhotoError(f"{name}: {cause}.") from None


def _open(source: Source) -> Image.Image:
    if not isinstance(source, np.ndarray):
        # Most raw files are TIFFs, of which Pillow would read the thumbnail.
        if Path(source).suffix.lower() in _RAW_SUFFIXES and os.path.exists(source):
            raise PhotoError(f"{os.fspath(source)}: a camera's raw file. Export it as JPEG.")
        return Image.open(source, formats=_FORMATS)
    if source.dtype != np.uint8 or source.ndim < 2 or source.shape[2:] not in ((), (3,), (4,)):
        raise PhotoError(
            f"array: a photo is uint8 of shape (height, width, 3), not {source.dtype} "
            f"of shape {source.shape}."
        )
    if source.size == 0:
        raise PhotoError("array: it holds no pixels.")
    return Image.fromarray(source)


def _orientation(image: Image.Image) -> int:
    """EXIF's 1 to 8. Pillow turns a TIFF upright itself."""
    if image.format == "TIFF":
        return 1
    if image.format == "PNG":  # Its EXIF may follow the pixels, whose damage must not be missed.
        image.load()
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _DAMAGE:
        return 1


def _upright_size(image: Image.Image, orientation: int) -> tuple[int, int]:
    return (image.height, image.width) if 5 <= orientation <= 8 else image.size


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":  # Editors store 0 to 1, instruments their own units.
        values = np.nan_to_num(np.asarray(image), posinf=0, neginf=0).clip(0)
        image = Image.fromarray((values / max(1, values.max()) * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
