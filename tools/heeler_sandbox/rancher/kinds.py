"""The kinds of object that the `local` cluster serves, and the shape of their fields."""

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
    fields: Json  # a shape: a type, a list of one shape, or fields, where `*` is any and `name!` is required
    open_schema: bool = False  # unknown fields are kept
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


def _of(sort: object, names: str) -> Json:
    return dict.fromkeys(names.split(), sort)


_SUBJECT = _of(str, "userName userPrincipalName groupPrincipalName")
_RULES = [_of([str], "apiGroups resources resourceNames verbs")]
_PRINCIPAL = {"metadata!": {"name!": str}}
_TOKEN = (
    _of(str, "token authProvider clusterName description")
    | _of(bool, "enabled isDerived")
    | {"userId": str, "ttl": int, "userPrincipal": _PRINCIPAL, "groupPrincipals": [_PRINCIPAL]}
)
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
        | {"principalIds": [str], "status": dict},
    ),
    Kind(
        "projects",
        "Project",
        {"spec": _of(str, "clusterName! displayName!"), "status": {"backingNamespace": str}},
        namespaced=True,
    ),
    Kind(
        "roletemplates",
        "RoleTemplate",
        _of(str, "context description displayName")
        | _of(bool, "administrative builtin clusterCreatorDefault external hidden locked")
        | _of(_RULES, "externalRules rules")
        | {"projectCreatorDefault": bool, "roleTemplateNames": [str]},
    ),
    Kind(
        "globalroles",
        "GlobalRole",
        _of(str, "description displayName")
        | _of(bool, "builtin newUserDefault")
        | {"inheritedClusterRoles": [str], "rules": _RULES}
        | _of(dict, "inheritedFleetWorkspacePermissions namespacedRules status"),
    ),
    Kind("clusters", "Cluster", {"spec": {"displayName": str}}, open_schema=True),
    Kind(
        "userattributes",
        "UserAttribute",
        {"GroupPrincipals": {"*": {"Items": [_PRINCIPAL]}}, "ExtraByProvider": dict, "lastLogin": str},
        open_schema=True,
    ),
    Kind("tokens", "Token", _TOKEN, open_schema=True),
    Kind("authconfigs", "AuthConfig", {"accessMode": str, "allowedPrincipalIds": [str]}, open_schema=True),
    Kind("settings", "Setting", _of(str, "default value"), open_schema=True),
    Kind(
        WEBHOOKS,
        "ValidatingWebhookConfiguration",
        {"webhooks": list},
        group="admissionregistration.k8s.io",
        version="v1",
    ),
    Kind(EXT_TOKENS, "Token", _TOKEN, open_schema=True, group="ext.cattle.io", version="v1"),
)
KINDS = {kind.resource: kind for kind in _KINDS}
