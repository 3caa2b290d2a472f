"""The capabilities that a model reports, and that every combinator keeps."""

import dataclasses

import jax.numpy as jnp
import pytest

import jaxplan
from jaxplan import InputError, Param, nets, rl, search
from jaxplan.core.components import (
    ActionTable,
    ExactLikelihood,
    Learning,
    Probing,
    StdInflation,
    Training,
)
from jaxplan.core.model import Surrogate

# The fields that a function with other parameters can share with the original.
PARAMETER_FREE_FIELDS = {"legal", "prepare", "starts", "std_inflation"}


def return_zero(*arguments):
    return jnp.zeros(())


def build_complete_model(**fields):
    """Returns a model with every optional field that is compatible with `fields`."""
    spec = {"first": Param(0.0), "second": Param(0.0)}
    functions = ("sample", "legal", "start", "update", "remember", "latents", "check", "prepare")
    if "log_probs" in fields:
        fields["surrogate"] = jaxplan.Model(spec=spec, log_probs=return_zero)
    return jaxplan.Model(
        spec=spec,
        starts=2,
        std_inflation=StdInflation(2, 3),
        **dict.fromkeys(functions, return_zero),
        **fields,
    )


MODELS = [
    build_complete_model(log_probs=return_zero, probe=return_zero, screen=return_zero),
    build_complete_model(log_prob=return_zero),
]


def get_defined_fields(model):
    names = [field.name for field in dataclasses.fields(model) if not field.name.startswith("_")]
    return {name for name in names if getattr(model, name)}


def test_the_complete_models_define_every_field():
    all_names = {field.name for field in dataclasses.fields(jaxplan.Model) if field.name[0] != "_"}
    defined_names = set.union(*map(get_defined_fields, MODELS))
    assert all_names - defined_names == {"training", "inner_models"}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "combinator",
    [
        lambda model: jaxplan.fix(model, first=1),
        lambda model: jaxplan.tie(model, "first", "second"),
        lambda model: jaxplan.vary(model, "first", conditions=2),
    ],
)
def test_a_reparameterized_model_keeps_or_wraps_every_field(model, combinator):
    result = combinator(model)
    assert get_defined_fields(result) == get_defined_fields(model) | {"inner_models"}
    for name in get_defined_fields(model):
        assert (getattr(result, name) is getattr(model, name)) == (name in PARAMETER_FREE_FIELDS)


@pytest.mark.parametrize("model", MODELS)
def test_a_mixture_keeps_every_field_of_its_functions(model):
    result = jaxplan.mix(first=model, second=model)
    # A model with exact probabilities needs no probe or surrogate, and `starts` is per model.
    assert get_defined_fields(model) - get_defined_fields(result) <= {
        "probe",
        "screen",
        "surrogate",
        "starts",
    }
    assert result.std_inflation == model.std_inflation


def test_the_emulator_widens_intervals_through_every_combinator():
    planner = search.planner()
    expected = planner.surrogate.std_inflation
    assert expected.hierarchical > expected.separate > 1
    combined = jaxplan.mix(first=jaxplan.fix(planner, center=1), second=planner)
    assert jaxplan.vary(combined, "first.four", conditions=2).surrogate.std_inflation == expected


@pytest.mark.parametrize(
    "model, expected",
    [
        (search.planner(), {Probing, Surrogate}),
        (rl.q_learning(), {ActionTable, ExactLikelihood, Learning}),
        (nets.residual_mlp(1, 8), {ActionTable, ExactLikelihood, Training}),
        (nets.recurrent(), {ActionTable, ExactLikelihood, Learning, Training}),
    ],
)
def test_each_family_reports_its_capabilities(model, expected):
    component_types = (ActionTable, ExactLikelihood, Learning, Probing, Surrogate, Training)
    assert set(filter(model.supports, component_types)) == expected


def test_require_names_the_missing_arguments():
    with pytest.raises(InputError, match="`start` and `update`"):
        search.planner().require(Learning)
