import ast
import re
import subprocess
import sys
from pathlib import Path

import prcnn_jax
from prcnn_jax.model.scorers import SCORERS

PACKAGE = Path(prcnn_jax.__file__).parent
MIDDLE = ("data", "nets", "proposals", "detect", "classify", "metrics", "storage", "report")
LAYERS = [
    ("core",),
    ("ops",),
    MIDDLE,
    ("model",),
    ("inference",),
    ("pipeline",),
    ("cli",),
    ("__main__",),
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    wrong = []
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(file):
            package, _, inner = name.partition(".")
            other = inner.partition(".")[0]
            if package != "prcnn_jax" or other in (own, "__version__"):
                continue
            # The public names reach as high as the pipeline.
            if HEIGHT.get(other, HEIGHT["pipeline"]) >= HEIGHT[own]:
                wrong.append((str(file), name))
    assert not wrong


def test_only_the_data_package_knows_tensorflow_and_only_devices_spans_devices():
    for file in PACKAGE.rglob("*.py"):
        if file.parent.name != "data":
            assert not [name for name in imports(file) if name.startswith("tensorflow")], file
        if file.name != "devices.py":
            assert "jax.pmap" not in file.read_text(encoding="utf-8"), file


def test_only_the_scorers_know_which_scorer_there_is():
    kinds = {kind.__module__ for kind in SCORERS}
    knowing = {
        file.relative_to(PACKAGE).as_posix()
        for file in PACKAGE.rglob("*.py")
        if file.parent.name != "scorers"
        and any(name.startswith(tuple(kinds)) for name in imports(file))
    }
    assert knowing == {"model/finder.py", "model/migrate.py"}, (
        "the baseline, and format 1's two kinds"
    )
    for file in set(PACKAGE.rglob("*.py")) - {
        *PACKAGE.glob("model/scorers/*.py"),
        PACKAGE / "model/migrate.py",
    }:
        asks = r"isinstance\(\S*scorer|finder is (not )?None|scorer\.kind ==|proposals\.method =="
        assert file.name == "config.py" or not re.search(asks, file.read_text(encoding="utf-8")), (
            file
        )


def test_one_place_chooses_between_a_cpus_and_an_accelerators_forms():
    asks = r'platform_dependent|default_backend|[!=]= "cpu"|"cpu":'
    choosing = [
        f.name for f in PACKAGE.rglob("*.py") if re.search(asks, f.read_text(encoding="utf-8"))
    ]
    assert choosing == ["hardware.py"]


def test_inference_never_reads_the_settings():
    for name in ("finder", "embedder", "windows", "regions", "runner", "predictor", "predictions"):
        (file,) = [*PACKAGE.glob(f"model/{name}.py"), *PACKAGE.glob(f"inference/{name}.py")]
        assert not re.search(r"\bconfig\b|\.record\b", file.read_text(encoding="utf-8")), file


def test_help_loads_no_numerical_library():
    program = "import sys, prcnn_jax.cli; print({'jax', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_every_public_name_resolves():
    assert all(getattr(prcnn_jax, name).__name__ == name for name in prcnn_jax.__all__)
