"""Write our objects as a Helm chart.

The objects are made with a mark in the place of each value, and the marks are then replaced by
Helm's templates. So the chart and `attach` cannot drift apart.
"""

import json
import re
from dataclasses import fields
from io import StringIO
from pathlib import Path

from ruamel.yaml import YAML

from meshsleuth.common.errors import UserError
from meshsleuth.common.version import VERSION
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.objects.manifests import Manifest, manifests
from meshsleuth.kubernetes.objects.values import (
    CLAIMED_VOLUME,
    EMPTY_VOLUME,
    Condition,
    Values,
    own_redis_url,
)
from meshsleuth.platforms.paths import RUN_FOLDER

_CHART = f"""\
apiVersion: v2
name: meshsleuth
description: Sidecars for each pod of the release's namespace, and their diagnoser.
version: {VERSION}
appVersion: "{VERSION}"
kubeVersion: ">=1.30.0-0"
"""

_DEFAULTS = f"""\
# Required: where you have pushed the image that `meshsleuth image` builds.
image: ""
imagePullPolicy: IfNotPresent
# Such as [{{name: registry}}]. They must lie in our namespace, {names.OWN_PREFIX}NAMESPACE.
imagePullSecrets: []
# How many diagnosers to run.
workers: 1
# Workloads to watch, and to leave out, such as [web, db]. By default, all are watched.
only: []
skip: []
# The text of meshsleuth.yaml, and of each file that it names, by its relative path.
config: ""
files: {{}}
# Open OTLP and /metrics to the cluster, with no token.
expose: false
# Run our own Redis. Without it, give an outside one's URL as redisUrl.
ownRedis: true
redisUrl: ""
# Keep our Redis's data in a claim. With no default StorageClass, turn this off.
persistence: true
# The API token. By default, a random one that upgrades keep.
token: ""
# More variables for the diagnosers, such as OTEL_EXPORTER_OTLP_ENDPOINT.
environment: {{}}
# A tool that only renders charts would make new passwords each time. With such a tool, turn this
# off, and make the Secret `{names.SECRET}` yourself, with the keys {names.TOKEN_KEY},
# {names.REDIS_KEY} and {names.PASSWORD_KEY}.
createSecret: true
"""
_NAMES = {"type": "array", "items": {"type": "string"}}
_SCHEMA = {"required": ["only", "skip"], "properties": {"only": _NAMES, "skip": _NAMES}}
"""Only the attachers read these two, so Helm would take `--set only=web`, and they would crash."""


def _literal(value: object) -> str:
    return f"(fromJson {json.dumps(json.dumps(value))})"


def _kept(key: str) -> str:
    return f'(get $stored "{key}" | b64dec | default (randAlphaNum 40))'


_OWN_URL = f'(printf "{own_redis_url("%[1]s", "%[2]s")}" $own $password)'
_STATEMENTS = (
    "$watched := .Release.Namespace",
    f'$own := print "{names.OWN_PREFIX}" $watched | trunc {names.MAX_NAME} | trimAll "-"',
    '$image := required "Set image to the name of our image." .Values.image',
    "$pull_policy := .Values.imagePullPolicy",
    "$pull_secrets := .Values.imagePullSecrets",
    "$workers := int .Values.workers",
    f"$redis_volume := ternary {_literal(CLAIMED_VOLUME)} {_literal(EMPTY_VOLUME)} "
    ".Values.persistence",
    f'$stored := (lookup "v1" "Secret" $own "{names.SECRET}").data | default dict',
    f"$password := {_kept(names.PASSWORD_KEY)}",
    f"$token := .Values.token | default {_kept(names.TOKEN_KEY)}",
    "if and .Values.createSecret (eq .Values.ownRedis (not (empty .Values.redisUrl)))",
    'fail "Give redisUrl if, and only if, ownRedis is false."',
    "end",
    f"$redis := .Values.redisUrl | default {_OWN_URL}",
    f'$plain := dict "{names.TOKEN_KEY}" $token "{names.PASSWORD_KEY}" $password '
    f'"{names.REDIS_KEY}" $redis',
    "$secret_data := dict",
    "range $key, $value := merge $plain .Values.environment",
    "$_ := set $secret_data $key (toString $value | b64enc)",
    "end",
    "$redis_fingerprint := sha256sum .Values.redisUrl | trunc 4",
    "$secret_fingerprint := list .Values.redisUrl .Values.token .Values.environment "
    "| toJson | sha256sum | trunc 4",
    "$revision := list .Values.only .Values.skip .Values.config .Values.files "
    "| toJson | sha256sum | trunc 16",
    f'$folder := print "{RUN_FOLDER}/config/" $revision',
    "$files := dict",
    'range $name, $text := merge (dict "meshsleuth.yaml" .Values.config) .Values.files',
    '$_ := set $files (print $folder "/" $name) (b64enc $text)',
    "end",
    '$config := ternary (print $folder "/meshsleuth.yaml") nil (not (empty .Values.config))',
    '$assignment := dict "revision" $revision "only" .Values.only "skip" .Values.skip '
    '"config" $config',
    f'$config_data := dict "{names.ASSIGNMENT_KEY}" (toJson $assignment) '
    f'"{names.FILES_KEY}" (toJson $files)',
)
"""They give each field of `Values` a variable of its name."""
_CONDITIONS: dict[Condition, str] = {
    "own_redis": ".Values.ownRedis",
    "claim": "and .Values.ownRedis .Values.persistence",
    "expose": ".Values.expose",
    "secret": ".Values.createSecret",
}


def write_chart(folder: Path) -> None:
    marks = Values(**{field.name: f"__{field.name}__" for field in fields(Values)})
    statements = "".join(f"{{{{- {statement} }}}}\n" for statement in _STATEMENTS)
    files = {
        "Chart.yaml": _CHART,
        "values.yaml": _DEFAULTS,
        "values.schema.json": json.dumps(_SCHEMA, indent=2) + "\n",
        "templates/objects.yaml": statements + "".join(map(_template_of, manifests(marks))),
    }
    try:
        chart = folder / "Chart.yaml"
        is_ours = chart.is_file() and b"\nname: meshsleuth\n" in chart.read_bytes()
        if folder.exists() and any(folder.iterdir()) and not is_ours:
            raise UserError(f"{folder} holds other files. Name a new folder.")
        (folder / "templates").mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
    except OSError as error:
        raise UserError(f"Cannot write the chart to {folder}: {error.strerror}.") from None


def _template_of(manifest: Manifest) -> str:
    yaml, dumped = YAML(typ="safe", pure=True), StringIO()
    yaml.default_flow_style, yaml.width = False, 1000
    # By way of JSON, or a list that two objects share would become an anchor.
    yaml.dump(json.loads(json.dumps(manifest.content)), dumped)
    text = re.sub(r"(?m)(?<= )__(\w+)__$", r"{{ toJson $\1 }}", dumped.getvalue())
    text = "---\n" + re.sub(r"__(\w+?)__", r"{{ $\1 }}", text)
    if condition := _CONDITIONS.get(manifest.condition):
        return f"{{{{- if {condition} }}}}\n{text}{{{{- end }}}}\n"
    return text
