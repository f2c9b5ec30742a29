import itertools

import pytest
from PIL import Image

from prcnn_jax.core.errors import InputError
from prcnn_jax.data.dataset import load_dataset


@pytest.fixture
def photos(tmp_path):
    """Writes distinct 100 x 80 photos under tmp_path."""
    numbers = itertools.count()

    def write(*names, size=(100, 80), **options):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shade = divmod(next(numbers), 16)
            image = Image.new("RGB", size, (shade[0] * 16, shade[1] * 16, 0))
            image.save(tmp_path / name, "JPEG", **options)

    return write


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def refusal():
    """The message with which a data set is refused."""

    def refusal(*arguments, **options):
        with pytest.raises(InputError) as caught:
            load_dataset(*arguments, **options)
        return str(caught.value)

    return refusal
