"""What `up` and `attach` make of their flags, with no engine."""

from pathlib import Path

import pytest

from meshsleuth.common.errors import UserError
from meshsleuth.compose.compose_command import split_arguments
from meshsleuth.platforms.config_copy import ConfigCopy
from meshsleuth.platforms.flags import Flags, GivenFlags

EARLIER = Flags(("api", "web"), ("db",), "/my checks.yaml", expose=True, workers=2, port=7200)


def test_flags_that_are_not_given_hold_and_are_named():
    assert GivenFlags().over(EARLIER) == EARLIER
    assert GivenFlags().reminder(EARLIER) == (
        "Keeping the earlier --only api --only web --skip db --config '/my checks.yaml' --expose "
        "--workers 2 --port 7200. "
        "To undo that, pass --all --default-config --no-expose --workers 1 --port 0."
    )


def test_each_flag_can_be_undone():
    given = GivenFlags(all_services=True, default_config=True, expose=False, workers=1, port=0)
    assert (given.over(EARLIER), given.reminder(EARLIER)) == (Flags(), None)


@pytest.mark.parametrize(
    ("given", "only", "skip"),
    [
        (GivenFlags(only=["db"]), ("db",), ()),
        (GivenFlags(skip=["web"]), ("api", "web"), ("web",)),
        (GivenFlags(skip=["web"], all_services=True), (), ("web",)),
    ],
)
def test_the_latest_word_on_a_service_wins(given, only, skip):
    flags = given.over(EARLIER)
    assert (flags.only, flags.skip) == (only, skip)


@pytest.mark.parametrize(
    "flags",
    [
        {"only": ["web"], "all_services": True},
        {"only": ["web"], "skip": ["web"]},
        {"config": Path("a.yaml"), "default_config": True},
    ],
)
def test_flags_that_contradict_each_other_are_refused(flags):
    with pytest.raises(UserError, match="Drop one"):
        GivenFlags(**flags)


def test_a_configs_path_changes_with_any_file_that_it_names(tmp_path):
    config, code = tmp_path / "deploy/meshsleuth.yaml", tmp_path / "checks.py"
    config.parent.mkdir()
    config.write_text("checks: [{service: web, python: '../checks.py:sane'}]")

    def copy(text):
        code.write_text(text)
        return ConfigCopy.of(config, ["web"], pytest.fail)

    first, same, changed = map(copy, ("sane = bool", "sane = bool", "sane = len"))

    assert first.path == same.path != changed.path
    assert changed.files[str(Path(changed.path).parents[1] / "checks.py")] == b"sane = len"


def test_composes_flags_go_to_their_side_of_its_command():
    before = ["--profile", "debug", "--progress", "plain", "--compatibility", "--env-file=.env.ci"]
    after = ["--build", "--menu=false", "web"]
    assert split_arguments(["-d", after[0], *before, *after[1:]]) == (before, after)


@pytest.mark.parametrize(
    ("argument", "fix"),
    [
        ("--watch", "run `docker compose up` with it"),
        ("--exit-code-from=tests", "run `docker compose up` with it"),
        ("-f", "-f before the `--`"),
        ("--project-name=shop", "--project before the `--`"),
        ("--context", "DOCKER_CONTEXT"),
        ("--dry-run", "Run Compose by itself"),
    ],
)
def test_a_flag_that_cannot_be_passed_on_is_refused_with_a_way_out(argument, fix):
    with pytest.raises(UserError, match=fix):
        split_arguments(["--build", argument])
