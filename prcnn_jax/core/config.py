"""All the settings of a run, the recipes, and overrides by dotted name."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from prcnn_jax.core.errors import InputError, suggest
from prcnn_jax.core.recipes import RECIPES
from prcnn_jax.core.settings.bounds import Pixels, Within
from prcnn_jax.core.settings.classifier import ClassifierSettings
from prcnn_jax.core.settings.finder import DetectorSettings, ProposalSettings, SearchSettings
from prcnn_jax.core.settings.learned import LearnedSettings
from prcnn_jax.core.settings.networks import BackboneName, FeatureSettings, FinetuneSettings
from prcnn_jax.core.settings.values import flatten, replace_checked


@dataclass(frozen=True)
class Config:
    """The defaults are the paper's."""

    backbone: BackboneName = "alexnet"
    """The network that describes crops. `alexnet-narrow` is a small untrained one."""
    weights: str | None = None
    """A file for `backbone`, in place of its download."""
    seed: Annotated[int, Within(0, 2**31 - 1)] = 0
    """The seed of everything random."""
    working_size: Pixels = 500
    """The longer side at which a photo is searched."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The number type of the networks' products. `auto` is bfloat16 where the hardware has it."""
    features: FeatureSettings = FeatureSettings()
    proposals: ProposalSettings = ProposalSettings()
    learned: LearnedSettings = LearnedSettings()
    detectors: DetectorSettings = DetectorSettings()
    search: SearchSettings = SearchSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    classifier: ClassifierSettings = ClassifierSettings()

    @classmethod
    def recipe(cls, name: str) -> "Config":
        if name not in RECIPES:
            raise InputError(f"Unknown recipe {name}. {suggest(name, RECIPES)}")
        return cls().set(RECIPES[name])

    @classmethod
    def from_record(cls, settings: Mapping[str, Any]) -> "Config":
        """Settings that any release wrote. Those that this one does not know are passed over."""
        config = cls()
        for key, value in settings.items():
            with suppress(InputError, TypeError):
                config = replace_checked(config, {key: value})
        return config

    def set(self, settings: Mapping[str, Any] | Iterable[str]) -> "Config":
        """A copy with settings changed, given as {"search.prior": "mg"} or ["search.prior=mg"].

        Settings that only make sense for one backbone or one kind of proposal follow it,
        unless they are given too.
        """
        given = dict(settings if isinstance(settings, Mapping) else map(_split, settings))
        changed = replace_checked(self, given)
        config = replace_checked(changed, _implied(self, changed, given) | given)
        config._check_combination()
        return config

    def flat(self) -> dict[str, Any]:
        """Every setting by its dotted name, fit for JSON; `Config().set` reads it back."""
        settings = flatten(dataclasses.asdict(self))
        return {key: "inf" if value == math.inf else value for key, value in settings.items()}

    def for_finder(self) -> "Config":
        """These settings, with the part finder's network as the backbone."""
        name, weights = self.proposals.backbone or self.backbone, self.proposals.weights
        same = name == self.backbone
        return self.set({"backbone": name, "weights": weights or (self.weights if same else None)})

    def _check_combination(self) -> None:
        features, vit = self.features, _is_vit(self.backbone)
        if vit != (features.layer == "tokens"):
            layers = "tokens" if vit else "pool5 or fc6"
            raise InputError(
                f"{self.backbone} has no {features.layer}: use features.layer={layers}."
            )
        if features.layer == "fc6" and features.crop_size != 227 and "narrow" not in self.backbone:
            raise InputError("fc6 takes crops of 227 px: leave features.crop_size at 227.")
        if not vit and features.crop_size < 67:
            raise InputError("An AlexNet needs features.crop_size of 67 or more.")
        if 2 * features.context >= features.crop_size:
            raise InputError("features.context must be under half of features.crop_size.")
        if self.detectors.negative_overlap >= self.detectors.positive_overlap:
            raise InputError("detectors.negative_overlap must be under detectors.positive_overlap.")


def _is_vit(backbone: str) -> bool:
    return backbone.startswith("dinov2")


def _implied(before: Config, after: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    implied: dict[str, Any] = {}
    if _is_vit(before.backbone) != _is_vit(after.backbone):
        layer, size = ("tokens", 224) if _is_vit(after.backbone) else ("fc6", 227)
        implied |= {"features.layer": layer, "features.crop_size": size}
        implied["features.scales"] = (0.7,) if layer == "tokens" else FeatureSettings.scales
    if before.proposals.method != after.proposals.method:
        learned = after.proposals.method == "learned"
        implied["proposals.limit"] = 200 if learned else ProposalSettings.limit
    if "finetune.epochs" in given:
        implied["finetune.steps"] = None
    return implied


def _split(assignment: str) -> tuple[str, str]:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise InputError(f"--set {assignment}: write KEY=VALUE, as in search.prior=mg.")
    return key.strip(), value.strip()
