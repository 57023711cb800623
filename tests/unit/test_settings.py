"""Credentials from the environment."""

import traceback

import pytest

from heeler.errors import Blocked
from heeler.settings import okta_credentials, rancher_credentials

PEM = "-----BEGIN PRIVATE KEY-----\ns3cret\n-----END PRIVATE KEY-----"
ORG = {"OKTA_CLIENT_ORGURL": "https://acme.okta.com"}
TOKEN = {"OKTA_API_TOKEN": "s3cret"}
APP = {"OKTA_API_CLIENT_ID": "0oa1", "OKTA_API_PRIVATE_KEY": PEM}
RANCHER = {"RANCHER_URL": "https://rancher.example.com", "RANCHER_TOKEN_KEY": "token-1:s3cret"}


@pytest.mark.parametrize(
    "env",
    [
        ORG | TOKEN,
        {"OKTA_ORG_NAME": "acme", "OKTA_BASE_URL": "okta.com", "OKTA_API_TOKEN": "s3cret\r\n"},
        {"OKTA_CLIENT_ORGURL": "https://ACME.okta.com/api/v1/", "OKTA_CLIENT_TOKEN": "s3cret"},
        ORG | TOKEN | {"OKTA_ORG_NAME": "acme", "OKTA_API_CLIENT_ID": ""},
        ORG | TOKEN | APP | {"OKTA_CLIENT_AUTHORIZATIONMODE": "SSWS"},
    ],
)
def test_api_token_under_either_set_of_names(env):
    credentials = okta_credentials(env)
    assert (credentials.url, credentials.token.get_secret_value()) == ("https://acme.okta.com", "s3cret")
    assert "s3cret" not in repr(credentials)


def test_service_app_key_as_text_one_line_or_file(tmp_path):
    file = tmp_path / "key.pem"
    file.write_text(PEM, encoding="utf-8-sig")
    for key in (PEM, PEM.replace("\n", "\\n"), str(file)):
        extra = {"OKTA_API_PRIVATE_KEY": key, "OKTA_API_SCOPES": "okta.users.read, okta.logs.read"}
        credentials = okta_credentials(ORG | APP | extra)
        assert credentials.private_key.get_secret_value() == PEM
        assert credentials.scopes == ("okta.users.read", "okta.logs.read")
        assert "s3cret" not in repr(credentials)


def test_rancher_with_a_private_ca(tmp_path):
    (tmp_path / "ca.pem").write_text(PEM)
    assert rancher_credentials(RANCHER).ca_certs == ""
    credentials = rancher_credentials(RANCHER | {"RANCHER_CA_CERTS": str(tmp_path / "ca.pem")})
    assert (credentials.ca_certs, credentials.token.get_secret_value()) == (PEM, "token-1:s3cret")


@pytest.mark.parametrize(
    ("read", "env", "named"),
    [
        (okta_credentials, TOKEN, "Set OKTA_CLIENT_ORGURL"),
        (okta_credentials, ORG, "Set OKTA_API_TOKEN"),
        (okta_credentials, ORG | TOKEN | APP, "OKTA_API_TOKEN and OKTA_API_CLIENT_ID"),
        (okta_credentials, ORG | TOKEN | {"OKTA_CLIENT_TOKEN": "s3cret2"}, "and OKTA_CLIENT_TOKEN"),
        (okta_credentials, ORG | {"OKTA_API_TOKEN": "SSWS s3cret"}, "OKTA_API_TOKEN"),
        (okta_credentials, ORG | {"OKTA_API_CLIENT_ID": "0oa1"}, "Set OKTA_API_PRIVATE_KEY"),
        (okta_credentials, ORG | APP | {"OKTA_API_PRIVATE_KEY": "s3cret" * 300}, "OKTA_API_PRIVATE_KEY"),
        (okta_credentials, ORG | TOKEN | {"OKTA_ORG_NAME": "other"}, "different orgs"),
        (okta_credentials, TOKEN | {"OKTA_ORG_NAME": "acme.okta.com"}, "OKTA_ORG_NAME"),
        (okta_credentials, TOKEN | {"OKTA_ORG_NAME": "acme-admin"}, "Admin Console"),
        (okta_credentials, TOKEN | {"OKTA_CLIENT_ORGURL": "http://acme.okta.com"}, "use https"),
        (okta_credentials, TOKEN | {"OKTA_CLIENT_ORGURL": "https://a:s3cret@acme.okta.com"}, "ORGURL"),
        (rancher_credentials, {}, "RANCHER_URL"),
        (rancher_credentials, RANCHER | {"RANCHER_TOKEN_KEY": " "}, "RANCHER_TOKEN_KEY"),
        (rancher_credentials, RANCHER | {"RANCHER_CA_CERTS": "missing.pem"}, "RANCHER_CA_CERTS"),
    ],
)
def test_error_names_the_variable_and_never_its_value(read, env, named):
    with pytest.raises(Blocked, match=named) as caught:
        read(env)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))
