import dataclasses
import json
import math

import pytest

from prcnn_jax import Config, InputError
from prcnn_jax.core.recipes import RECIPES


@pytest.mark.parametrize("name", RECIPES)
def test_settings_survive_json(name):
    config = Config.recipe(name).set({"search.epsilon": math.inf})
    assert Config().set(json.loads(json.dumps(config.flat(), allow_nan=False))) == config


def test_text_is_read_by_the_type_of_its_setting():
    config = Config().set(
        [
            "search.prior=null",
            "finetune.steps=0",
            "finetune.mirror=False",
            "features.scales=[1, 2.5]",
            " search.alpha = 1e-2",
            "weights=A=b.pth",
        ]
    )
    assert config.search.prior == "null"
    assert (config.finetune.steps, config.finetune.mirror) == (0, False)
    assert (config.features.scales, config.search.alpha) == ((1.0, 2.5), 0.01)
    assert config.weights == "A=b.pth"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("search.prio=mg", "Did you mean search.prior"),
        ("search.prior=gmm", "one of null, box, mg, np"),
        ("search.alpha=nan", "a number from 0"),
        ("proposals.limit=0", "from 1 to 20000"),
        ("seed=1.5", "a whole number"),
        ("seed", "KEY=VALUE"),
        ("search=mg", "Unknown setting"),
        ("features.layer=tokens", "pool5 or fc6"),
        ("features.crop_size=128", "227"),
    ],
)
def test_a_bad_setting_is_explained(setting, message):
    with pytest.raises(InputError, match=message):
        Config().set([setting])


def test_dependent_settings_follow_the_backbone_unless_given():
    assert Config().set(["backbone=dinov2-small"]).features.layer == "tokens"
    features = Config.recipe("fast").set(["features.layer=pool5", "backbone=alexnet"]).features
    assert (features.layer, features.crop_size) == ("pool5", 227)


def test_asking_for_epochs_turns_fine_tuning_on():
    assert Config.recipe("fast").set(["finetune.epochs=100"]).finetune.steps is None
    assert Config().set(["finetune.epochs=3", "finetune.steps=0"]).finetune.steps == 0


def test_the_finder_takes_the_weights_only_of_its_own_backbone():
    assert Config.recipe("fast").set(["weights=small"]).for_finder().weights == "small"
    finder = Config.recipe("accurate").set(["weights=base"]).for_finder()
    assert (finder.backbone, finder.weights) == ("dinov2-small", None)


def test_settings_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Config().search.alpha = 1
