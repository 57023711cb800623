"""An account's two secrets: the token that its consumers read, and the password that only Heeler does."""

import base64
import secrets
from typing import Self

import orjson
import yaml
from pydantic import BaseModel, Field, SecretStr, ValidationError

from heeler.clock import to_iso
from heeler.config.rancher import ACCOUNT_SECRETS
from heeler.engine.ports import Json, Secrets
from heeler.kinds.service_accounts.rotation import Current, Leftovers
from heeler.rancher.client import RancherClient
from heeler.rancher.tokens import name_of


class _Stored(BaseModel):
    @classmethod
    def parse(cls, secret: SecretStr | None) -> Self | None:
        """None for anything that Heeler did not write, such as a placeholder."""
        try:
            return cls.model_validate_json(secret.get_secret_value()) if secret else None
        except ValidationError:
            return None


def _encoded(fields: Json) -> SecretStr:
    return SecretStr(orjson.dumps(fields, default=SecretStr.get_secret_value).decode())


def new_password() -> SecretStr:
    return SecretStr(secrets.token_urlsafe(48))  # 64 characters; bcrypt takes no more than 72


class Private(_Stored):
    """Apart from the token, because a password would let the holder of a scoped token out of its scope."""

    # Also on the Rancher user, so that only one store of secrets at a time keeps the account.
    keeper: str = Field(default_factory=lambda: secrets.token_hex(8))
    password: SecretStr
    is_set: bool = False  # as far as Heeler knows, Rancher has this password
    serial: int = 0  # counts the passwords, so that a token can name its own and give nothing away

    @classmethod
    async def read(cls, store: Secrets, account: str) -> Self | None:
        return cls.parse(await store.get(ACCOUNT_SECRETS + account))

    async def save(self, store: Secrets, account: str) -> None:
        await store.put(ACCOUNT_SECRETS + account, _encoded(self.model_dump()))


class Rotation(Leftovers):
    keeper: str
    user: str
    password: int  # its serial
    asked: int  # seconds of life
    created: float
    ttl: float
    clusters: list[tuple[str, str]]  # the kubeconfig's, by id and name


class Published(_Stored):
    token: SecretStr
    cluster: str  # empty if it has no scope
    rotation: Rotation

    @property
    def current(self) -> Current:
        return Current(name_of(self.token), self.rotation.created, self.rotation.ttl, self.rotation)

    def is_for(self, user: str, keeper: str) -> bool:
        return (self.rotation.user, self.rotation.keeper) == (user, keeper)

    def changed(self, **rotation: object) -> Self:
        return self.model_copy(update={"rotation": self.rotation.model_copy(update=rotation)})

    def render(self, account: str, rancher: RancherClient) -> SecretStr:
        fields = {"token": self.token, "url": rancher.url, "expires_at": to_iso(self.current.expires)}
        return _encoded(fields | {"kubeconfig": self._kubeconfig(account, rancher)} | self.model_dump())

    def _kubeconfig(self, account: str, rancher: RancherClient) -> str:
        authority = base64.b64encode(rancher.ca_certs.encode()).decode()
        trust = {"certificate-authority-data": authority} if authority else {}
        clusters = self.rotation.clusters
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": clusters[0][1],
            "clusters": [
                {"name": name, "cluster": {"server": f"{rancher.url}/k8s/clusters/{cluster}", **trust}}
                for cluster, name in clusters
            ],
            "contexts": [
                {"name": name, "context": {"cluster": name, "user": account}} for _, name in clusters
            ],
            "users": [{"name": account, "user": {"token": self.token.get_secret_value()}}],
        }
        return yaml.safe_dump(config, sort_keys=False)
