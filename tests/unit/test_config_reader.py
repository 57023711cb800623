"""A file as people type it gives the intended config, or an error with its line and cause."""

import subprocess
import sys

import pytest
from pydantic import TypeAdapter

from heeler.config import document
from heeler.config.fields import OktaJson, ProfileValue, parse_duration
from heeler.config.reader import ConfigError, read_config

CLEAN = """\
mode: enforce
rancher:
  bind: first-login
  access:
    - {groups: [équipe], cluster: staging, role: cluster-member}
    - {groups: [équipe], cluster: prod, role: cluster-member}
"""
ANCHORED = """\
mode: enforce
rancher:
  access:
    - &base {groups: [équipe], cluster: staging, role: cluster-member}
    - {cluster: prod, <<: [*base, {role: cluster-owner}]}
"""


def problems(content):
    with pytest.raises(ConfigError) as caught:
        read_config(content.encode() if isinstance(content, str) else content)
    return caught.value.problems


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("[équipe]", "équipe").encode(),
        CLEAN.replace("enforce", "ENFORCE").replace("first-login", "First_Login").encode(),
        f"---\n{CLEAN}---\n# the end\n".encode(),
        ANCHORED.encode(),
    ],
    ids=["bom", "utf-16", "crlf", "one-for-a-list", "case", "separators", "anchors"],
)
def test_other_spellings_give_the_same_config(content):
    assert read_config(content).model_dump() == read_config(CLEAN.encode()).model_dump()


def test_names_stay_text():
    config = read_config(b"rancher: {access: {groups: [no, 2024, 010, 1.10, On, 'null'], global_role: user}}")
    assert config.rancher.access[0].groups == ("no", "2024", "010", "1.10", "On", "null")


def test_okta_json_has_json_meanings():
    parsed = document.parse(b"{a: [true, False, null, 8, -1.5, '8', 'true', !!str 9, 010, no, 14.10], 2: }")
    value = TypeAdapter(OktaJson).validate_python(parsed)
    assert repr(value) == repr(
        {"a": [True, False, None, 8, -1.5, "8", "true", "9", "010", "no", "14.10"], "2": None}
    )


def test_profile_values_keep_their_text():
    parsed = document.parse(b"{a: 010, b: no, c: [2024, true], d: null, lastName: Null}")
    value = TypeAdapter(dict[str, ProfileValue]).validate_python(parsed)
    assert value == {"a": "010", "b": "no", "c": ["2024", "true"], "d": None, "lastName": "Null"}


@pytest.mark.parametrize(
    ("content", "line", "path", "message"),
    [
        ("", 1, "", "empty"),
        ("# nothing yet\n---\n", 1, "", "empty"),
        ("- mode\n", 1, "", "expected a mapping"),
        ("mode: enforce\nmode: observe\n", 2, "", "duplicate key `mode`; it is already on line 1"),
        ("rancher:\n\taccess: []\n", 2, "", "tab"),
        ("mode: enforce\n---\nmode: observe\n", 3, "", "second document"),
        ("protect: [a,\n  b\nmode: enforce\n", 3, "", "from line 1"),
        ("mode: enforce\nprotect: *\n", 2, "", "put quotes"),
        ("protect: *-admins\n", 1, "", "put quotes"),
        ("protect: &a [*a]\n", 1, "", "no anchor"),
        ("mode: observe\nprotect: a\N{NO-BREAK SPACE}b\n", 2, "", "no-break space"),
        ("mode:\N{NO-BREAK SPACE}observe\nprotect: a\n", 1, "", "no-break space"),
        ("```yaml\nmode: observe\n```\n", 1, "", "Markdown"),
        ("instance: !Ref name\n", 1, "", "tags"),
        ("limits: {<<: 3}\n", 1, "", "takes a mapping"),
        ("mode: observe\nprotect: café\n".encode("cp1252"), 2, "", "UTF-8"),
        ("\nMode: enforce\n", 2, "Mode", "did you mean `mode`?"),
        ("rancher:\n  acess: []\n", 2, "rancher.acess", "did you mean `access`?"),
        ("mode: enforced\n", 1, "mode", "did you mean `enforce`?"),
        ("mode: yes\n", 1, "mode", "expected one of observe, enforce"),
        ("rancher:\n  access:\n", 2, "rancher.access", "has no value; write `[]`"),
        ("mode: enforce\nrancher:\n", 2, "rancher", "has no value"),
        ("limits:\n  leavers: many\n", 2, "limits.leavers", "expected a whole number, found `many`"),
        ("limits:\n  leavers: -1\n", 2, "limits.leavers", "greater than or equal to 0"),
        ("instance: my team\n", 1, "instance", "label"),
        ("protect: a@example.com, b@example.com\n", 1, "protect", "as a list"),
        ("protect:\n  - a@example.com\n  - ''\n", 3, "protect[1]", "is empty"),
    ],
)
def test_mistake_is_named_with_its_place(content, line, path, message):
    (problem,) = problems(content)
    assert (problem.file, problem.line, problem.path) == ("heeler.yaml", line, path)
    assert message in problem.message


def test_all_problems_are_reported_in_file_order():
    found = problems("limits: {levers: 1, admin_grant: 1}\nmode: on\n")
    assert [problem.path for problem in found] == ["limits.levers", "limits.admin_grant", "mode"]


def test_a_file_of_credentials_named_by_mistake_is_not_echoed():
    assert "s3cret" not in str(problems("OKTA_API_TOKEN=s3cret-0123456789abcdef\n"))


def alias_bomb(seed, levels):
    steps = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(levels))
    return "\n".join([f"a0: &a0 {seed}", *steps])


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ("#" * (document.MAX_BYTES + 1), "4 MiB"),
        ("[" * 100_000, "40 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)), "40 levels"),
        (alias_bomb("x", 12), "500,000 values"),
        (alias_bomb("x" * 100_000, 3), "16 MiB"),
    ],
    ids=["size", "depth", "depth-by-alias", "values", "text"],
)
def test_input_past_a_limit_is_refused(content, limit):
    assert limit in problems(content)[0].message


def test_entries_know_their_line_and_the_file_its_version():
    config = read_config(CLEAN.encode(), "prod.yaml")
    assert config.where("rancher", "access", 1) == "prod.yaml:6"
    assert config.where("rancher", "access", 1, "project") == "prod.yaml:6"
    assert config.version == read_config(CLEAN.encode()).version != read_config(ANCHORED.encode()).version


def test_defaults_manage_nothing():
    config = read_config(b"rancher: {}\nokta: {}")
    assert (config.mode, config.instance, config.limits.admin_grants) == ("observe", "default", 5)
    assert config.rancher.access is config.rancher.service_accounts is config.okta.policies is None
    assert read_config(b"rancher: {access: []}").rancher.access == ()


@pytest.mark.parametrize(
    ("text", "seconds"), [("30d", 2_592_000), ("1H", 3600), ("1h 30m", 5400), ("90s", 90), ("0", 0)]
)
def test_duration(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "1.5h", "-1h", "3M", "1 month", "100ms"])
def test_ambiguous_duration_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("section", "path"),
    [
        ("rancher: {principal: 'okta_user://{profile.email}'}", "rancher.principal"),
        (
            "okta: {user_rules: [{name: r, when: {profile: {email: '*@x.example'}}, groups: [admins]}]}",
            "okta.user_rules[0].when.profile.email",
        ),
        (
            "okta: {user_rules: [{name: a, when: {profile: {email: '*@x.example'}}, profile: {division: X}},"
            " {name: b, when: {profile: {division: X}}, groups: [admins]}]}",
            "okta.user_rules[0].when.profile.email",
        ),
    ],
)
def test_self_editable_attribute_drives_access_only_when_trusted(section, path):
    (problem,) = problems(section)
    assert problem.path == path
    assert "trust_attributes: [email]" in problem.message
    trusting = read_config(f"trust_attributes: email\n{section}".encode())
    assert [trusting.distrusts(name) for name in ("email", "lastName", "login")] == [False, True, False]


def test_self_editable_attribute_may_drive_defaults():
    rule = b"okta: {user_rules: [{name: r, when: {profile: {email: '*@x.example'}}, defaults: {city: X}}]}"
    assert read_config(rule).okta.user_rules[0].name == "r"


def test_reading_loads_no_api_client():
    code = "import sys, heeler.config.reader; print({'aiohttp', 'okta', 'boto3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("rancher:\n  access: {groups: a, cluster: \u201c*\u201d, role: b}", "curly quotes"),
        ("rancher: {}\naccess: []", "indent it under `rancher`"),
        ("mode: observe\nrancher: {principal: okta_user://{login}}", "put quotes around a template"),
        ("rancher:\n  access: {users: a, global_role: b, until: 9999-12-31T23:59:59-05:00}", "is not a date"),
    ],
)
def test_a_slip_of_the_keyboard_is_named(text, said):
    (problem,) = problems(text)
    assert problem.line == 2 and said in problem.message
