import inspect
from dataclasses import fields

import pytest

import pathmlm
from pathmlm.decoding.config import Decoding
from pathmlm.scoring.config import Scoring


@pytest.mark.parametrize(("name", "kind"), [("generate", Decoding), ("fill", Decoding), ("score", Scoring)])
def test_every_setting_is_a_typed_and_described_parameter(name, kind):
    method, defaults = getattr(pathmlm.PathMLM, name), {field.name: field.default for field in fields(kind)}
    own = [
        one
        for one in inspect.signature(method).parameters.values()
        if one.kind == one.KEYWORD_ONLY and one.name != "source"
    ]
    assert name == "fill" or {one.name for one in own} == defaults.keys()
    for one in own:
        assert (
            one.default == defaults[one.name] and one.annotation is not one.empty and f" {one.name}: " in method.__doc__
        )


def test_an_unknown_setting_gets_the_nearest_and_fill_takes_others_at_their_defaults(network):
    lm = pathmlm.PathMLM(network)
    with pytest.raises(pathmlm.InputError, match="Did you mean 'steps'"):
        lm.generate("Oslo", stesp=2)
    assert lm.fill("rain [MASK]", lengths=1, stop=[], max_tokens=48) == lm.fill("rain [MASK]")
