"""Each kind is declared once. The API, plans, flags and the stored rule must all follow from it."""

import json

import pytest
import typer
from pydantic import ValidationError

from meshsleuth.cli.main import app
from meshsleuth.common.errors import FieldError
from meshsleuth.contracts.faults.registry import KINDS, PARAMETERS
from meshsleuth.contracts.faults.rules import decode_rules, encode_rule
from meshsleuth.contracts.faults.spec import FaultSpec
from meshsleuth.injectors.mesh import MeshFault


def example_of(kind):
    """The required parameters, each at the example that it declares."""
    spec = {"kind": kind.name, "service": "shop"}
    for one in kind.parameters():
        if one.is_required:
            spec[one.name] = one.about.example if one.type is str else json.loads(one.about.example)
    return spec | ({"point": "Shop.load"} if kind.in_java_method == "always" else {})


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_kind_goes_from_a_plan_through_the_api_to_a_sidecar(kind):
    spec = FaultSpec.model_validate(MeshFault.model_validate(example_of(kind)).spec())
    rule = spec.rule("id", expires_s=60)

    assert type(rule.fault) is kind
    assert decode_rules([encode_rule(rule)]) == [rule]


@pytest.mark.parametrize("parameter", PARAMETERS.values(), ids=PARAMETERS)
def test_a_parameter_has_a_flag_and_no_other_kind_takes_it(parameter):
    inject = typer.main.get_command(app).commands["inject"]
    flags = {flag for option in inject.params for flag in option.opts}
    assert f"--{parameter.short_name.replace('_', '-')}" in flags

    value = parameter.about.example if parameter.type is str else parameter.about.minimum or 1
    with pytest.raises(ValidationError, match=f"{parameter.name}: only a fault of kind"):
        FaultSpec.model_validate({"kind": "reset", "service": "shop", parameter.name: value})


def test_a_rule_is_stored_flat_as_the_first_format_has_it():
    stored = {"id": "a", "kind": "delay", "service": "shop", "expires_s": 9.0, "delay_ms": 5.0}
    (rule,) = decode_rules([json.dumps(stored).encode()])

    assert (rule.fault.describe(), json.loads(encode_rule(rule))) == ("delay by 5 ms", stored)


@pytest.mark.parametrize(
    "change", [{"kind": "later"}, {"kind": ["delay"]}, {"only_on": "mondays"}, {"status": 500}]
)
def test_a_rule_that_is_not_understood_whole_is_left_out(change):
    stored = {"id": "a", "kind": "delay", "service": "shop", "expires_s": 9, "delay_ms": 5} | change
    assert decode_rules([json.dumps(stored).encode()]) == []


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"kind": "abort", "operation": "task shop.send"}, "kind"),
        ({"kind": "abort", "status": 500, "operation": "SELECT orders"}, "status"),
        ({"kind": "abort", "error": "deadlock", "operation": "GET /"}, "error"),
        ({"kind": "abort", "error": "deadlock", "operation": "connect"}, "error"),
        ({"kind": "abort", "error": "too_many_connections", "operation": "COMMIT"}, "error"),
        ({"kind": "replace", "field": "a", "operation": "/shop.Cart/Add"}, "kind"),
        ({"kind": "abort", "grpc_status": 14, "operation": "GET /"}, "grpc_status"),
    ],
)
def test_an_operation_that_the_fault_cannot_hit_is_refused(spec, field):
    with pytest.raises(FieldError) as refusal:
        FaultSpec.model_validate({"service": "shop", **spec}).check_operation()
    assert refusal.value.field == field
