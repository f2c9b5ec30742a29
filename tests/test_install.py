import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_every_file_of_the_package(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "prcnn_jax", source / "prcnn_jax", ignore=shutil.ignore_patterns("__pycache__")
    )
    files = {f.relative_to(source).as_posix() for f in source.rglob("*") if f.is_file()}
    for name in ("pyproject.toml", "setup.cfg", "requirements.txt", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = f"from setuptools import build_meta; build_meta.build_wheel({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("prcnn_jax-*.whl"))) as wheel:
        assert files <= set(wheel.namelist())
