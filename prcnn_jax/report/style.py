"""The colours and fonts that overlays, plots and pages share."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

# Okabe and Ito's palette, whose colours stay apart under the common kinds of colour blindness.
ORANGE, SKY, YELLOW, PINK = "#e69f00", "#56b4e9", "#f0e442", "#cc79a7"
GREEN, VERMILION, BLUE = "#009e73", "#d55e00", "#0072b2"
INK, GREY, FAINT = "#1c2530", "#5b6673", "#e3e7ec"

ON_PHOTOS = (YELLOW, SKY, VERMILION, "#ffffff", GREEN, PINK, ORANGE)
"""Light enough for black labels."""
ON_PAPER = (BLUE, VERMILION, GREEN, PINK, ORANGE, SKY, INK)

# What Linux, macOS and Windows have for Chinese, Japanese and Korean.
_SYSTEM_FONTS = (
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "wqy-zenhei.ttc",
    "DroidSansFallbackFull.ttf",
    "Arial Unicode.ttf",
    "Hiragino Sans GB.ttc",
    "msyh.ttc",
    "malgun.ttf",
)
_NO_CHARACTER = "\uffff"


def font_file(text: str) -> str:
    """The font that lacks the fewest characters of `text`; of equals, Matplotlib's DejaVu Sans."""
    characters = set(text)
    if text.isascii():
        return _dejavu()
    return min((_dejavu(), *_system_fonts()), key=lambda f: sum(_lacks(f, c) for c in characters))


@cache
def load_font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@cache
def _dejavu() -> str:
    # Found without importing Matplotlib, which takes too long for `prcnn predict`.
    package = find_spec("matplotlib")
    assert package and package.origin
    return str(Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf")


@cache
def _system_fonts() -> tuple[str, ...]:
    files = []
    for name in _SYSTEM_FONTS:
        try:
            files.append(str(ImageFont.truetype(name).path))
        except OSError:
            continue
    return tuple(files)


@cache
def _lacks(file: str, character: str) -> bool:
    font = load_font(file, 16)
    return bytes(font.getmask(character)) == bytes(font.getmask(_NO_CHARACTER))
