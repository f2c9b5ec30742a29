"""Fine-tuning AlexNet: a few steps on crops that the device holds, and an epoch from the host.

Both sides see the same crops, mirrored alike, and must report the same losses. Dropout is off,
as the two libraries would draw different masks.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.progress import Progress
from prcnn_jax.nets.finetune.loop import Trainer
from prcnn_jax.nets.finetune.module import initialise
from prcnn_jax.nets.finetune.schedule import Schedule
from prcnn_jax.nets.finetune.step import Steps

from . import alexnets
from .harness import Case, Options, Target, close, to_numpy

_CLASSES = 200


def cases(options: Options) -> Iterator[Case]:
    steps, epoch_steps = (2, 6) if options.on_cpu else (16, 48)
    with alexnets.random_alexnet() as (model, config):
        dtypes = alexnets.precisions(options)
        if options.quick:
            yield _Contest(model, config, 2, 2, dtypes[0], options).steps()
            return
        sizes = [*((32, dtype) for dtype in dtypes), (128, dtypes[0])]
        for batch, dtype in [] if options.brief else sizes:
            yield _Contest(model, config, batch, steps, dtype, options).steps()
        batch = 32 if options.on_cpu else 128
        yield _Contest(model, config, batch, epoch_steps, dtypes[0], options).epoch()


class _Contest:
    def __init__(
        self, model: Any, config: Config, batch: int, steps: int, dtype: str, options: Options
    ) -> None:
        self._model, self._steps, self._dtype, self._options = model, steps, dtype, options
        self._config = config = config.set(
            {"finetune.batch_size": batch, "finetune.dropout": 0, "finetune.learning_rate": 1e-4}
        )
        random, self._devices = np.random.default_rng(0), Devices((options.device,))
        shape = (batch * steps, alexnets.CROP, alexnets.CROP, 3)
        self._crops = random.integers(0, 256, shape, np.uint8)
        self._schedule = Schedule(config.finetune, random.integers(_CLASSES, size=shape[0]), (0,))
        self._batches = self._schedule.batches(range(steps), batch)
        self._module, params = initialise(config, _CLASSES, dtype, random, Progress(quiet=True))
        self._class_layer = torch.tensor(params["fc8"]["kernel"].T)
        self._state = self._devices.replicate(
            Steps.of(self._module, config.finetune).first_state(params)
        )

    def steps(self) -> Case:
        trainer, loader = self._trainer(), self._loader(workers=0)
        held = [[x.to(self._options.torch_device) for x in batch] for batch in loader]
        baselines = {"PyTorch eager": self._torch_loop(held, lambda loss: loss)}
        if self._options.compiles_torch:
            torch.compiler.reset()
            compiled = functools.partial(torch.compile, dynamic=False)
            baselines["PyTorch compiled"] = self._torch_loop(held, compiled)
        return self._case("finetune", lambda: self._run(trainer), baselines, Target(1))

    def epoch(self) -> Case:
        on_cpu = self._options.on_cpu
        loop = self._torch_loop(self._loader(workers=0 if on_cpu else 8), lambda loss: loss)
        baselines, target = {"PyTorch eager, DataLoader": loop}, Target(1 if on_cpu else 2)
        return self._case("finetune_epoch", lambda: self._run(self._trainer()), baselines, target)

    def _case(self, name: str, ours: Any, baselines: dict[str, Any], target: Target) -> Case:
        forwards = alexnets.CROP**2 * alexnets.CONVOLUTION_FLOPS_A_PIXEL + 2 * 4096 * (9216 + 4096)
        return Case(
            name,
            f"{self._steps} steps of {self._config.finetune.batch_size}, {self._dtype}",
            ours,
            baselines,
            close(1e-3 if self._dtype == "float32" else 1e-2),
            [target],
            items=len(self._crops),
            flops=3 * forwards * len(self._crops),
            dtype=self._dtype,
        )

    def _trainer(self) -> Trainer:
        return Trainer(self._module, self._config, self._crops, self._schedule, self._devices)

    def _run(self, trainer: Trainer) -> np.ndarray:
        losses = np.zeros(self._steps)
        for steps, batches in trainer.dispatches(0, self._steps):
            self._state, measured = trainer.run(self._state, steps, batches)
            losses[steps] = measured[:, 0]
        return losses

    def _loader(self, workers: int) -> Any:
        batches = self._batches
        rows = zip(
            *(x.T.ravel() for x in (batches.crop, batches.mirrored, batches.label)), strict=True
        )
        return torch.utils.data.DataLoader(
            _Crops(self._crops, list(rows)),
            self._config.finetune.batch_size,
            num_workers=workers,
            multiprocessing_context="spawn" if workers else None,
            persistent_workers=bool(workers),
            pin_memory=not self._options.on_cpu,
        )

    def _torch_loop(self, batches: Iterable[Any], wrap: Callable[[Any], Any]) -> Callable[[], Any]:
        settings, device = self._config.finetune, self._options.torch_device
        self._model.classifier[6] = class_layer = torch.nn.Linear(4096, _CLASSES)
        class_layer.load_state_dict({"weight": self._class_layer, "bias": torch.zeros(_CLASSES)})
        model = alexnets.channels_last(self._model, self._options, "float32")
        weights, rate = list(model.parameters()), settings.learning_rate
        sgd = torch.optim.SGD(
            [
                {"params": weights[:-2]},
                {"params": weights[-2:], "lr": rate * settings.head_rate_factor},
            ],
            rate,
            settings.momentum,
            weight_decay=settings.weight_decay,
            fused=True,
        )

        @wrap
        def loss_of(crops: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            with torch.autocast(device, torch.bfloat16, enabled=self._dtype == "bfloat16"):
                return torch.nn.functional.cross_entropy(model(alexnets.normalised(crops)), labels)

        def loop() -> np.ndarray:
            losses = []
            for batch in batches:
                loss = loss_of(*(x.to(device, non_blocking=True) for x in batch))
                sgd.zero_grad()
                loss.backward()
                sgd.step()
                losses.append(loss.detach())
            return to_numpy(torch.stack(losses))

        return loop


class _Crops:
    def __init__(self, crops: np.ndarray, rows: list[Any]) -> None:
        self._crops, self._rows = torch.from_numpy(crops), rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        index, mirrored, label = self._rows[row]
        return self._crops[index].flip(1) if mirrored else self._crops[index], int(label)
