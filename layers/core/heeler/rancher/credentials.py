"""Where Rancher is, whom to trust there, and the token to send."""

import ipaddress
import re
import ssl
from dataclasses import dataclass

from pydantic import SecretStr
from yarl import URL

from heeler.errors import Blocked, Refused


@dataclass(frozen=True)
class RancherCredentials:
    url: str
    token: SecretStr
    ca_certs: str = ""  # PEM text; when given, no other authority is trusted

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", _server_url(self.url))


def _server_url(text: str) -> str:
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.user or url.password or url.query_string:
        raise Blocked("RANCHER_URL must look like https://rancher.example.com, with no credentials or query")
    if url.scheme == "http" and not _is_loopback(url.host):
        raise Blocked(f"RANCHER_URL would send the token to {url.host} in clear: use https")
    # Rancher's API keys page shows the endpoint with /v3 on the end.
    return str(url.with_fragment(None)).rstrip("/").removesuffix("/v3")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def trust(ca_certs: str) -> ssl.SSLContext | bool:
    if not ca_certs.strip():
        return True
    try:
        return ssl.create_default_context(cadata=ca_certs)
    except (ssl.SSLError, TypeError):
        raise Blocked("RANCHER_CA_CERTS must hold PEM text (-----BEGIN CERTIFICATE-----...)") from None


def bearer(token: SecretStr) -> str:
    value = token.get_secret_value().strip()
    if not re.fullmatch(r"[!-~]+", value):
        raise Refused("The Rancher token is empty, or holds spaces or non-ASCII text", 401, "Unauthorized")
    return f"Bearer {value}"
