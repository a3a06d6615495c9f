import json

import pytest

from meshsleuth.common.errors import UserError
from meshsleuth.common.files.yaml_files import parse_document
from meshsleuth.contracts.config import load_config
from meshsleuth.injectors.advisor.survey import survey

NO_BREAK = "\N{NO-BREAK SPACE}"


@pytest.mark.parametrize("read", [load_config, survey])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"version:{NO_BREAK}1\nservices: {{}}\n", r":1: .*U\+00A0 \(no-break space\)"),
        (f"services:\n{NO_BREAK * 2}web:\n{NO_BREAK * 4}skip: true\n", ":2: .*no-break space"),
        ("services:\n\tweb: {}\n", ":2: .*a tab"),
        ("```yaml\nservices: {}\n```\n", ":1: .*Markdown"),
        ('// mine\n{\n  "version": 1\n}\n', ":1: .*// does not start a comment"),
        ('services:\n  web: {openapi: "C:\\shop\\api.yaml"}\n', ":2: .*backslash"),
    ],
    ids=["pasted-space", "pasted-indent", "tab", "fence", "json-comment", "windows-path"],
)
def test_a_mistake_of_pasting_or_typing_is_named(tmp_path, read, text, cause):
    (tmp_path / "compose.yaml").write_text(text, "utf-8")
    with pytest.raises(UserError, match=cause):
        read(tmp_path / "compose.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"services:\n  web:\n    skip:{NO_BREAK}true\n", "Line 3 has U\\+00A0"),
        ("services:\n  web:\n    deadline\u200b: 5s\n", "zero width space"),
        ("services: {}\nservices: {}\n", ":2: .*duplicate key.*Keep one"),
    ],
)
def test_a_key_that_looks_right_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text, "utf-8")
    with pytest.raises(UserError, match=cause):
        load_config(tmp_path / "a.yaml")


def test_json_may_escape_a_character_as_a_surrogate_pair():
    document = {"const": "café 🙂", "🙂": 1}
    assert parse_document(json.dumps(document), "schema.json") == document
