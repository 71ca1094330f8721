"""Validation errors and serialisation of the model section."""

import pytest

from recpipe.base.errors import UsageError
from recpipe.config.load import load_settings
from recpipe.models.blend.settings import BlendSettings


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"epochs": 3}, "no setting model.epochs. auto lacks it.*--model.*lightgcn"),
        ({"name": "blend", "members": ["ease", "nope"]}, "no model 'nope'"),
        ({"name": "blend", "members": ["ease", "auto"]}, "cannot be a member"),
        ({"name": "blend", "members": ["ease", "bias"]}, "bias does not do the ranking task"),
        ({"name": "blend", "members": [{"name": "ease", "dim": 3}]}, "no setting model.members.*dim"),
        ({"name": "blend", "members": ["ease"], "weights": [1, 2]}, "one weight for each"),
        ({"name": "blend", "trend": 1}, "Give weights too"),
    ],
)
def test_invalid_model_settings_are_named_in_the_error(model, message):
    with pytest.raises(UsageError, match=message):
        load_settings(None, {"model": model})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"effort": "quick"}, "Did you mean model.effort"), ({"export.block": "a,b"}, r"as \[a,b\]")],
)
def test_common_mistakes_get_a_suggested_correction(overrides, message):
    with pytest.raises(UsageError, match=message):
        load_settings(None, overrides)


def test_blend_settings_round_trip_through_json():
    blend = BlendSettings(name="blend", members=["ease", {"name": "als", "factors": 8}])
    assert BlendSettings.model_validate_json(blend.model_dump_json()).members[1].factors == 8
