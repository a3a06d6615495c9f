"""Rewriting Dockerfiles, with no engine."""

import json
import re
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshsleuth.common.errors import UserError
from meshsleuth.platforms.java.dockerfile import rewrite
from meshsleuth.platforms.java.recipes import find_recipe
from meshsleuth.platforms.java.references import Reference
from tests.support.harness import run_cli

TABLE = Path(__file__).with_name("base-images") / "java-base-images.tsv"
NAMES = [row.split("\t")[1] for row in TABLE.read_text().splitlines()[1:]]
OURS = "localhost/meshsleuth/"
DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize("name", NAMES)
def test_each_base_of_the_study_is_rewritten(name):
    before, after = "ARG NEXUS_VERSION=3.1\nARG jenkins_tag\nFROM ", "\nCMD java -jar app.jar\n"
    plain = name.replace("$NEXUS_VERSION", "3.1").replace("$jenkins_tag", "lts")
    expected = re.escape(plain.partition("@")[0] if ":" in plain else f"{plain}:latest")
    expected += "-[0-9a-f]{12}" if "@" in name else ""

    done = rewrite("Dockerfile", f"{before}{name}{after}".encode(), {"jenkins_tag": "lts"})

    assert re.fullmatch(OURS + expected, done.image)
    assert done.content.decode() == f"{before}{done.image}{after}"


def test_different_images_get_different_valid_names():
    names = [
        *("app", "app:8", f"app@{DIGEST}", f"app:8@{DIGEST}", f"app:8@sha256:{'ab' * 31}cd"),
        *("reg:5000/app", "reg:5001/app", "reg-5000/app", "reg/5000/app", "[::1]:5000/app"),
        *("Reg.example/app", "reg.example/app", "localhost/app", "localhost:5000/app"),
        *(f"app:{'t' * 127}{end}@{DIGEST}" for end in "12"),
        *(f"{'p' * 240}{end}" for end in "12"),
    ]

    twins = [Reference.parse(n).augmented(p) for n in names for p in (None, "linux/arm64")]

    assert len(set(twins)) == len(twins)
    for twin in twins:
        assert str(Reference.parse(twin)) == twin
        assert len(twin.rpartition(":")[0]) <= 255


@pytest.mark.parametrize("name", ["jdk", "library/jdk:latest", "docker.io/library/jdk"])
def test_spellings_of_one_image_share_a_name(name):
    assert Reference.parse(name).augmented() == f"{OURS}jdk:latest"


@pytest.mark.parametrize(
    "marked",
    [
        pytest.param(b"FROM <jdk:8>", id="no-final-newline"),
        pytest.param(b"\xef\xbb\xbfFROM <jdk:8>\r\nRUN a \\\r\n b\r\n", id="bom-and-crlf"),
        pytest.param(b"# caf\xe9 \xc3\xa9 jdk:8\n\tfrom\t<jdk:8>  as  App \n", id="latin-1"),
        pytest.param(b"FROM \\ \n# why\n\n  <jdk:8> \\\n AS app\n", id="continued"),
        pytest.param(b"FROM <jd\\\nk:8>\n", id="continued-inside-the-name"),
        pytest.param(b'FROM <"jdk:8">\n', id="quoted"),
        pytest.param(b"FROM <jdk:8>\nRUN echo \\\nFROM other\n", id="from-in-a-command"),
        pytest.param(b"# escape=`\nFROM a\nWORKDIR c:\\\nFROM `\n <jdk:8>\n", id="backtick"),
        pytest.param(b"# hi\n# escape=`\nFROM \\\n <jdk:8>\n", id="directive-too-late"),
        pytest.param(b"FROM <jdk:8>\nRUN <<EOF\n  EOF\nFROM other\nEOF\n", id="heredoc"),
        pytest.param(b"FROM <jdk:8>\nCOPY <<-A <<'B' /\nx\n\tA\nFROM b\nB\n", id="two-heredocs"),
        pytest.param(b"FROM <jdk:8>\nRUN cat << EOF\nFROM other\nEOF\n", id="heredoc-with-gap"),
        pytest.param(b'FROM a\nRUN echo " <<EOF" $((1 << n))\nFROM <jdk:8>\n', id="no-heredoc"),
        pytest.param(b"FROM jdk:8 AS build\nFROM <jdk:8>\nCOPY --from=0 a b\n", id="last-stage"),
        pytest.param(b"FROM <jdk:8> AS A\nFROM a AS b\nFROM x\nFROM B\n", id="ancestry"),
        pytest.param(b"FROM <jdk:8> AS jdk\nFROM jdk\n", id="stage-named-like-an-image"),
        pytest.param(b'ARG A=jdk V="8"\nARG B=$A:${V}\nFROM <$B>\n', id="arg"),
        pytest.param(b"ARG V=8\nFROM <${R:+$R/}${N:-jdk}:${V:?needed}>\n", id="modifiers"),
        pytest.param(b"ARG V=8\nFROM a\nARG V=9\nENV V=7\nFROM <jdk:$V>\n", id="arg-of-a-stage"),
        pytest.param(b"ARG S=b\nFROM x AS a\nFROM <jdk:8> AS b\nFROM $S\n", id="arg-names-stage"),
        pytest.param(b"FROM <jdk:8> AS on-linux\nFROM on-$TARGETOS\n", id="built-in-arg"),
    ],
)
def test_only_the_base_changes(marked):
    before, word, after = re.fullmatch(rb"([^>]*)<([^<>]*)>(.*)", marked, re.DOTALL).groups()

    done = rewrite("Dockerfile", before + word + after, {})

    assert done.content == before + f"{OURS}jdk:8".encode() + after


def test_target_build_arg_and_platform_choose_the_base():
    original = b"ARG V=8\nFROM --platform=$TARGETPLATFORM jdk:$V AS app\nFROM nginx\n"

    done = rewrite("Dockerfile", original, {"V": "21"}, "APP", "linux/s390x")

    assert (str(done.base), done.platform, done.line) == ("jdk:21", "linux/s390x", 2)
    assert done.content == original.replace(b"jdk:$V", done.image.encode())


@pytest.mark.parametrize(
    ("original", "reason"),
    [
        (b"", "no FROM"),
        (b"services:\n  web: {}\n", "line 1: 'SERVICES:' is not a Dockerfile instruction"),
        (b"RUN true\nFROM jdk\n", "line 1: RUN cannot come before"),
        (b"# app\rFROM jdk\r", "CR alone"),
        (b"FROM\n", "line 1: expected FROM"),
        (b"FROM jdk # why\n", "line 1: expected FROM"),
        (b"FROM Jdk\n", "'Jdk' is not an image's name"),
        (b"FROM jdk\nFROM scratch\n", "line 2: FROM scratch has no JVM"),
        (b"ARG V\nFROM jdk:$V\n", "--build-arg V=VALUE"),
        (b"FROM jdk:${V\n", "line 1: only"),
        (b"FROM " + b"${a:-" * 2000, "nested too deeply"),
        (b"ARG A=aa\n" + b"ARG A=$A$A\n" * 60, "grows beyond"),
        (b"FROM jdk\nRUN <<EOF\ntrue\n", "line 2: no line EOF ends"),
        (f"FROM {OURS}jdk:8\n".encode(), "augmented already"),
        ("FROM jdk\n".encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_dockerfile_is_refused_with_the_reason(original, reason):
    with pytest.raises(UserError, match=re.escape(reason)):
        rewrite("Dockerfile", original, {})


PIECES = ["FROM ", "ARG ", "RUN ", " AS ", "jdk", "--platform=", "<<", *"\n\r\\ #${}:-=\"'/@a"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_rewritten_or_refused(text):
    try:
        done = rewrite("Dockerfile", f"FROM {text}".encode(), {})
    except UserError:
        return
    assert done.content.count(OURS.encode()) == 1


def test_a_recipe_for_the_tag_comes_before_one_for_the_image(tmp_path):
    (tmp_path / "acme/jdk").mkdir(parents=True)
    by_tag, by_image = tmp_path / "acme/jdk/8.recipe", tmp_path / "acme/jdk.recipe"
    by_tag.touch()
    by_image.touch()

    names = ("acme/jdk:8", "docker.io/acme/jdk:21", "jdk:8")
    found = [find_recipe(Reference.parse(name), tmp_path).file for name in names]

    assert found == [by_tag, by_image, None]


@pytest.fixture
def dockerfile(tmp_path):
    (tmp_path / "Dockerfile").write_text("ARG V=8\nFROM jdk:$V\n")
    return tmp_path / "Dockerfile"


def test_no_build_needs_no_engine(dockerfile):
    environment = {"DOCKER_HOST": f"unix://{dockerfile.parent}/none", "V": "17"}

    done = run_cli("augment", dockerfile, "--no-build", "--build-arg=V", "--json", env=environment)

    written = Path(json.loads(done.stdout)["dockerfile"])
    assert written == dockerfile.with_name("Dockerfile.augmented")
    assert written.read_text() == f"ARG V=8\nFROM {OURS}jdk:17\n"


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_the_original_is_never_overwritten(dockerfile, link):
    original = dockerfile.read_bytes()
    link(dockerfile.with_name("Dockerfile.augmented"), dockerfile)

    done = run_cli("augment", dockerfile, "--no-build")

    assert (done.returncode, dockerfile.read_bytes()) == (2, original)
    assert "never overwrite" in done.stderr


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--target=web", "no stage 'web'"),
        ("--agent=library.jar", "Premain-Class"),
        ("--recipes=none", "not a folder"),
        ("--verify", "drop --no-build"),
    ],
)
def test_a_bad_option_is_status_2(dockerfile, flag, reason):
    zipfile.ZipFile(dockerfile.with_name("library.jar"), "w").close()

    done = run_cli("augment", "Dockerfile", "--no-build", flag, cwd=dockerfile.parent)

    assert done.returncode == 2
    assert reason in done.stderr
    assert not dockerfile.with_name("Dockerfile.augmented").exists()
