"""The kinds of object that the `local` cluster serves, and their top-level fields."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

GROUP = "management.cattle.io"
CRTBS = "clusterroletemplatebindings"
PRTBS = "projectroletemplatebindings"
GRBS = "globalrolebindings"
BINDINGS = (CRTBS, PRTBS, GRBS)
WEBHOOKS = "validatingwebhookconfigurations"
EXT_TOKENS = "exttokens"  # private storage, which only ext.cattle.io shows


@dataclass(frozen=True)
class Kind:
    resource: str
    name: str
    fields: dict[str, type] | None = None  # None: an open schema
    required: tuple[str, ...] = ()
    namespaced: bool = False
    status_subresource: bool = False
    group: str = GROUP
    version: str = "v3"

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}"

    def __str__(self) -> str:
        return f"{self.resource}.{self.group}"


def _of(sort: type, names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), sort)


_SUBJECT = _of(str, "userName userPrincipalName groupPrincipalName")
_KINDS = (
    Kind(
        CRTBS,
        "ClusterRoleTemplateBinding",
        _SUBJECT | _of(str, "groupName clusterName roleTemplateName") | {"status": dict},
        required=("clusterName", "roleTemplateName"),
        namespaced=True,
        status_subresource=True,
    ),
    Kind(
        PRTBS,
        "ProjectRoleTemplateBinding",
        _SUBJECT | _of(str, "groupName projectName roleTemplateName serviceAccount"),
        required=("projectName", "roleTemplateName"),
        namespaced=True,
    ),
    Kind(
        GRBS,
        "GlobalRoleBinding",
        _SUBJECT | {"globalRoleName": str, "status": dict},
        required=("globalRoleName",),
        status_subresource=True,
    ),
    Kind(
        "users",
        "User",
        _of(str, "description displayName password username")
        | _of(bool, "enabled me mustChangePassword")
        | {"principalIds": list, "status": dict},
    ),
    Kind("projects", "Project", _of(dict, "spec status"), namespaced=True),
    Kind(
        "roletemplates",
        "RoleTemplate",
        _of(str, "context description displayName")
        | _of(bool, "administrative builtin clusterCreatorDefault external hidden locked")
        | _of(list, "externalRules roleTemplateNames rules")
        | {"projectCreatorDefault": bool},
    ),
    Kind(
        "globalroles",
        "GlobalRole",
        _of(str, "description displayName")
        | _of(bool, "builtin newUserDefault")
        | _of(list, "inheritedClusterRoles rules")
        | _of(dict, "inheritedFleetWorkspacePermissions namespacedRules status"),
    ),
    Kind("clusters", "Cluster", _of(dict, "spec status")),
    Kind("userattributes", "UserAttribute"),
    Kind("tokens", "Token"),
    Kind("authconfigs", "AuthConfig"),
    Kind("settings", "Setting"),
    Kind(
        WEBHOOKS,
        "ValidatingWebhookConfiguration",
        {"webhooks": list},
        group="admissionregistration.k8s.io",
        version="v1",
    ),
    Kind(EXT_TOKENS, "Token", group="ext.cattle.io", version="v1"),
)
KINDS = {kind.resource: kind for kind in _KINDS}
