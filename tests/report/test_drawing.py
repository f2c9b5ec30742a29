import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageColor

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.images import View
from prcnn_jax.core.own_files import is_overlay
from prcnn_jax.report import style
from prcnn_jax.report.drawing import OverlayFolder, contact_sheet, overlay

FIRST, SECOND = map(ImageColor.getrgb, style.ON_PHOTOS[:2])


def grey(height, width, level=128):
    return np.full((height, width, 3), level, np.uint8)


def coloured(pixels, colour):
    return (pixels == colour).all(axis=-1)


def test_boxes_move_from_the_original_into_the_view_and_true_ones_are_dashed():
    view = View(grey(300, 400), (1000.0, 500.0, 5000.0, 3500.0), (6000, 4000))
    found = {"object": (1500.0, 1500.0, 3000.0, 3000.0), "head": None}
    drawn = overlay(view, found, {"head": (3500.0, 1500.0, 4500.0, 3000.0)})
    assert np.flatnonzero(coloured(drawn[180], FIRST))[[0, -1]].tolist() == [50, 199]
    assert coloured(drawn[100:250, 50], FIRST).all()
    assert 0.3 < coloured(drawn[100:250, 250], SECOND).mean() < 0.7
    assert (drawn[130:220, 60:190] == 128).all() and (view.pixels == 128).all()


def test_labels_do_not_hide_each_other():
    view = View(grey(300, 400), (0.0, 0.0, 400.0, 300.0), (400, 300))
    drawn = overlay(view, {"object": (100, 100, 300, 200), "abject": (100, 100, 300, 200)})
    assert coloured(drawn[80:99], FIRST).sum() > 500 and coloured(drawn, SECOND).sum() > 1500


@pytest.mark.parametrize("size", [(1, 1), (30, 400), (400, 2)])
def test_any_shape_and_any_box_can_be_drawn(size):
    view = View(grey(*size[::-1]), (0.0, 0.0, *map(float, size)), size)
    odd = {"": (-9, -9, 900, 900), "a\nb": (0, 0, 0.1, 0.1), "away": (500, 500, 600, 600)}
    short, long = (overlay(view, odd, odd, title) for title in ("a", "word " * 20 + "x" * 90))
    assert size[1] < len(short) < len(long)


def test_titles_draw_every_name_differently(names):
    view = View(grey(50, 300), (0.0, 0.0, 300.0, 50.0), (300, 50))
    titles = (*names, "x", "e", "è", "\uffff", "b")
    assert len({overlay(view, {}, title=title).tobytes() for title in titles}) == len(titles)


def test_a_system_font_is_used_for_what_dejavu_lacks():
    assert style.font_file("é ñ ж").endswith("DejaVuSans.ttf")
    if not style._system_fonts():
        pytest.skip("This system has no Chinese font")
    view = View(grey(50, 300), (0.0, 0.0, 300.0, 50.0), (300, 50))
    assert (overlay(view, {}, title="白") != overlay(view, {}, title="黑")).any()


def test_a_contact_sheet_holds_every_picture_whole():
    pictures = [grey(20 + 7 * level, 60 - 9 * level, level) for level in range(5)]
    sheet = contact_sheet(pictures, columns=3)
    for level, picture in enumerate(pictures):
        assert (sheet == level).sum() == picture.size


def test_like_names_do_not_collide_and_a_rerun_works(tmp_path):
    like = ["a/x.jpg", "b/x.jpg", "b/x.png", "b/X.JPG", "é" * 120 + "1.jpg", "é" * 120 + "2.jpg"]
    photos = [tmp_path / name for name in (*like, "y.jpg")]
    for _ in range(2):
        folder = OverlayFolder(tmp_path / "out", photos)
        for level, photo in enumerate(photos):
            folder.save(photo, grey(8, 8, 20 * level))
    saved = list((tmp_path / "out").iterdir())
    assert sorted(np.asarray(Image.open(path))[0, 0, 0] for path in saved) == [*range(0, 140, 20)]
    assert all(map(is_overlay, saved)) and tmp_path / "out" / "y.boxes.jpg" in saved


def test_no_input_and_no_other_file_is_replaced(tmp_path):
    photo, target = tmp_path / "x.jpg", tmp_path / "x.boxes.jpg"
    Image.fromarray(grey(8, 8)).save(photo)
    before = photo.read_bytes()
    OverlayFolder(tmp_path, [photo]).save(photo, grey(8, 8, 0))
    assert photo.read_bytes() == before
    with pytest.raises(InputError, match="one of the photos"):
        OverlayFolder(tmp_path, [photo, target])
    target.write_bytes(before)
    with pytest.raises(InputError, match="not an earlier overlay"):
        OverlayFolder(tmp_path, [photo])
    with pytest.raises(InputError, match="not a folder"):
        OverlayFolder(photo, [photo])


def test_what_predict_uses_does_not_import_matplotlib():
    code = (
        "import sys; from prcnn_jax.report import drawing, explain, outputs, style, tables;"
        "style.font_file('a'); assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
