"""Time each stage beside its fastest baseline, and print a Markdown table.

Exits with 1 if a baseline's answer differs from ours. A missed target is only shown.
"""

import argparse
import importlib
import json
import os
import sys
from pathlib import Path

from bench import STAGES, table

from prcnn_jax.core.errors import InputError, suggest
from prcnn_jax.core.files import write_text


def run(arguments: argparse.Namespace) -> int:
    for stage in arguments.stages:
        if stage not in STAGES:
            raise InputError(f"Unknown stage {stage}. {suggest(stage, STAGES)}")
    if arguments.plot and arguments.plot.suffix not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot {arguments.plot}: name a .png, .svg or .pdf file.")
    for path in filter(None, (arguments.json, arguments.plot)):
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"{path}: name a file in a folder that exists.")

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the GPU too.
    import jax
    from bench.harness import Options, measure

    from prcnn_jax.core.devices import Devices

    options = Options(
        Devices.select(arguments.platform, 1).local[0], arguments.quick, arguments.brief
    )
    jax.config.update("jax_default_device", options.device)
    jax.config.update("jax_enable_compilation_cache", False)  # or compile times would be a cache's
    stages = [importlib.import_module(f"bench.{stage}") for stage in arguments.stages or STAGES]
    print(f"{options.device.device_kind}, JAX {jax.__version__}\n\n{table.HEADER}")
    rows = []
    for stage in stages:
        for row in measure(stage.cases(options), options):
            rows.append(row)
            print(table.line(row), flush=True)
            if arguments.json:
                write_text(arguments.json, json.dumps(rows, indent=1))
    if arguments.plot:
        table.plot(rows, arguments.plot)
    return int(any(row["disagree"] for row in rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"{', '.join(STAGES)}; default: all")
    parser.add_argument("--platform", help="cpu, gpu or tpu; default: the best one present")
    parser.add_argument("--quick", action="store_true", help="small sizes, no torch.compile")
    parser.add_argument("--brief", action="store_true", help="headline sizes, no torch.compile")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write one row a stage and size")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the speedups")
    try:
        return run(parser.parse_args())
    except InputError as error:
        print(error, file=sys.stderr)
    except ModuleNotFoundError as error:
        print(f'{error}. Install the baselines with: pip install ".[bench]"', file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
