"""Faults by the AWS Fault Injection Service. Credentials come from boto3's usual places."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from meshsleuth.common.errors import UserError
from meshsleuth.common.yaml_models import Section
from meshsleuth.injectors.base import Effect, Injection, Injector

_TAG = "meshsleuth"
_STARTING = ("pending", "initiating")
_UNDER_WAY = (*_STARTING, "running")
_TIMEOUT_S = 300
_POLL_S = 0.5
_MAX_ARNS = 5


class FisSettings(Section):
    region: str | None = None
    profile: str | None = None
    endpoint_url: str | None = None
    role_arn: str | None = Field(None, description="The role that FIS takes for an `action`.")


class FisFault(Section):
    kind: Literal["template", "action"]
    template: str | None = Field(None, min_length=1, description="An experiment template's id.")
    action: str | None = Field(None, description="Such as aws:ec2:stop-instances.")
    parameters: dict[str, str] = {}
    resource_type: str | None = None
    slot: str | None = Field(None, description="Such as Instances. By default, FIS is asked.")
    arns: list[str] = []
    tags: dict[str, str] = {}
    selection: str = Field("ALL", pattern=r"^(ALL|(COUNT|PERCENT)\([1-9]\d*\))$")
    service: str | None = Field(None, description="The one that a ranking should find.")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "template" and not self.template:
            raise ValueError("add 'template', the id of an experiment template")
        if self.kind == "action" and not (self.action and self.resource_type):
            raise ValueError("add 'action' and 'resource_type'")
        if self.kind == "action" and bool(self.arns) == bool(self.tags):
            raise ValueError("select the resources by either 'arns' or 'tags'")
        if len(self.arns) > _MAX_ARNS:
            raise ValueError(f"FIS takes at most {_MAX_ARNS} 'arns'. Use 'tags', or several faults")
        return self


class AwsFis(Injector):
    """Run an AWS FIS experiment template, or one FIS action."""

    Settings = FisSettings
    Fault = FisFault
    target_types = ("aws-resource",)
    settings: FisSettings

    @contextmanager
    def _client(self) -> Iterator[Any]:
        try:
            import boto3
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise UserError(
                "aws-fis needs boto3. In meshsleuth's folder, run: uv tool install '.[aws]'"
            ) from None
        settings = self.settings
        try:
            session = boto3.Session(region_name=settings.region, profile_name=settings.profile)
            yield session.client("fis", endpoint_url=settings.endpoint_url)
        except (BotoCoreError, ClientError) as error:
            raise UserError(f"AWS FIS: {error}. Check the settings and your credentials.") from None

    def find_targets(self, fault: FisFault) -> list[str]:
        with self._client() as fis:
            if fault.kind == "template":
                return [fis.get_experiment_template(id=fault.template)["experimentTemplate"]["id"]]
            if not self.settings.role_arn:
                raise UserError("An action needs 'role_arn' among its injector's settings.")
            fis.list_experiment_templates(maxResults=1)
        return fault.arns or [",".join(f"{key}={value}" for key, value in fault.tags.items())]

    def apply(self, fault: FisFault, injection: Injection) -> None:
        ours = {"clientToken": injection.id, "tags": {_TAG: injection.id}}
        with self._client() as fis:
            template = fault.template
            if fault.kind == "action":
                made = fis.create_experiment_template(**self._template(fis, fault), **ours)
                template = made["experimentTemplate"]["id"]
            experiment = fis.start_experiment(experimentTemplateId=template, **ours)["experiment"]
            state = _wait_past(fis, experiment["id"], _STARTING)
        if state["status"] not in ("running", "completed"):
            raise UserError(f"The FIS experiment is {state['status']}: {state.get('reason')}")
        injection.remember(ran=True)

    def _template(self, fis: Any, fault: FisFault) -> dict[str, Any]:
        slots = [fault.slot] if fault.slot else fis.get_action(id=fault.action)["action"]["targets"]
        chosen = {"resourceArns": fault.arns} if fault.arns else {"resourceTags": fault.tags}
        target = {"resourceType": fault.resource_type, "selectionMode": fault.selection, **chosen}
        action = {"actionId": fault.action, "parameters": fault.parameters}
        return {
            "description": "Made by a meshsleuth campaign, which deletes it afterwards.",
            "roleArn": self.settings.role_arn,
            "stopConditions": [{"source": "none"}],
            "targets": {"chosen": target},
            "actions": {"fault": action | {"targets": dict.fromkeys(slots, "chosen")}},
            "experimentOptions": {"emptyTargetResolutionMode": "fail"},
        }

    def undo(self, fault: FisFault, injection: Injection) -> Effect:
        state = {"status": "unknown"}
        with self._client() as fis:
            for experiment in _ours(fis.list_experiments, "experiments", injection):
                if experiment["state"]["status"] in _UNDER_WAY:
                    fis.stop_experiment(id=experiment["id"])
                state = _wait_past(fis, experiment["id"], (*_UNDER_WAY, "stopping"))
            for template in _ours(fis.list_experiment_templates, "experimentTemplates", injection):
                fis.delete_experiment_template(id=template["id"])
        applied = "ran" in injection.notes and state["status"] in ("completed", "stopped")
        return Effect(applied, f"FIS says that the experiment is {state['status']}")


def _ours(list_page: Any, key: str, injection: Injection) -> list[dict[str, Any]]:
    page = list_page()
    items = page[key]
    while token := page.get("nextToken"):
        page = list_page(nextToken=token)
        items += page[key]
    return [item for item in items if item.get("tags", {}).get(_TAG) == injection.id]


def _wait_past(fis: Any, experiment: str, states: tuple[str, ...]) -> dict[str, str]:
    give_up = time.monotonic() + _TIMEOUT_S
    while (state := fis.get_experiment(id=experiment)["experiment"]["state"])["status"] in states:
        if time.monotonic() > give_up:
            raise UserError(f"The FIS experiment {experiment} is still {state['status']}.")
        time.sleep(_POLL_S)
    return dict(state)
