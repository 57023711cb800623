"""Rancher's own admission webhook: what it changes, and what it refuses."""

from heeler_sandbox.rancher import rbac
from heeler_sandbox.rancher.admission import Write
from heeler_sandbox.rancher.documents import merged, short_hash, with_backing_namespace
from heeler_sandbox.rancher.errors import ApiError, denied
from heeler_sandbox.rancher.kinds import BINDINGS, CRTBS, GRBS, PRTBS, Json
from heeler_sandbox.rancher.store import SUBJECT_FIELDS, is_terminating, key_of
from heeler_sandbox.rancher.world import RANCHER, Caller, World

_TARGET_FIELDS = ("clusterName", "projectName", "roleTemplateName", "globalRoleName")


def generated_name(world: World, resource: str, doc: Json) -> str:
    prefix = doc["metadata"]["generateName"][:58]
    if resource in (CRTBS, PRTBS) and world.since("2.15"):
        content = "/".join(doc.get(field, "") for field in SUBJECT_FIELDS + _TARGET_FIELDS)
        return f"{prefix}{short_hash(content)}"
    return world.new_name(resource, prefix, doc["metadata"].get("namespace", ""))


def mutated(world: World, resource: str, doc: Json) -> Json:
    if resource == "projects":
        return with_backing_namespace(world, doc)
    if resource == GRBS and (role := world.store.get("globalroles", doc.get("globalRoleName", ""))):
        owner = {key: role[key] for key in ("apiVersion", "kind")}
        owner |= {key: role["metadata"][key] for key in ("name", "uid")}
        return merged(doc, {"metadata": {"ownerReferences": [owner]}})
    return doc


def duplicates(world: World, resource: str, binding: Json) -> list[Json]:
    """Other live bindings of the same role and target that share any field of the subject."""
    return [
        other
        for field in SUBJECT_FIELDS
        for other in world.store.find(resource, field, binding.get(field, ""))
        if key_of(other) != key_of(binding)
        and not is_terminating(other)
        and all(other.get(name) == binding.get(name) for name in _TARGET_FIELDS)
    ]


def local_provider_hidden(world: World) -> bool:
    return world.since("2.15") and world.features["hide-local-auth-provider"] and bool(world.provider())


def validate(world: World, write: Write) -> None:
    resource, new = write.kind.resource, write.new
    if write.caller is RANCHER:
        return
    try:
        if resource == "users":
            _check_user(world, write)
        elif resource in BINDINGS and new:
            if write.old:
                _check_unchanged(resource, write.old, new)
            else:
                _check_new_binding(world, resource, new)
            _check_escalation(world, resource, write.caller, new)
        elif resource == "globalroles" and new:
            for name in set(new.get("inheritedClusterRoles", ())):
                _check_template(world, name, "cluster")
        elif resource == "projects" and new and new.get("spec", {}).get("clusterName") != key_of(new)[0]:
            raise _bad("project.spec.clusterName: clusterName and namespace must match")
    except ApiError as refusal:
        raise denied(f"rancher.cattle.io.{write.kind}", refusal.code, refusal.reason, str(refusal)) from None


def _bad(why: str) -> ApiError:
    return ApiError(400, "BadRequest", why)


def _check_unchanged(resource: str, old: Json, new: Json) -> None:
    for field in _TARGET_FIELDS + SUBJECT_FIELDS:
        may_be_set = field in SUBJECT_FIELDS and resource != GRBS and not old.get(field)
        if old.get(field, "") != new.get(field, "") and not may_be_set:
            raise _bad(f"{field}: Invalid value: field is immutable")
    _check_subject(new)


def _check_subject(binding: Json) -> None:
    sorts = {field[:4] for field in SUBJECT_FIELDS if binding.get(field)}  # user, group, service account
    if len(sorts) != 1:
        raise _bad("binding must target either a user [userName]/[userPrincipalName] OR a group")


def _check_new_binding(world: World, resource: str, binding: Json) -> None:
    _check_subject(binding)
    if resource == GRBS:
        if binding.get("userPrincipalName") and not binding.get("userName") and not world.since("2.11"):
            raise _bad("bindings must have either userName or groupPrincipalName")
        if not world.store.get("globalroles", binding["globalRoleName"]):
            raise _bad(f'globalRoleName: Not found: "{binding["globalRoleName"]}"')
        return
    cluster, _, project = binding.get("projectName", "").partition(":")
    if resource == PRTBS and not world.cached("projects", project, cluster):
        raise _bad(f"projectName: Invalid value: specified project {binding['projectName']} not found")
    if resource == CRTBS and binding["clusterName"] != key_of(binding)[0]:
        raise _bad("clusterName: Forbidden: clusterName and namespace must be the same value")
    if resource == CRTBS and not world.store.get("clusters", binding["clusterName"]):
        raise _bad(f"clusterName: Invalid value: specified cluster {binding['clusterName']} not found")
    _check_template(world, binding["roleTemplateName"], "cluster" if resource == CRTBS else "project")
    if world.since("2.14" if resource == CRTBS else "2.15") and (
        same := duplicates(world, resource, binding)
    ):
        raise ApiError(409, "Conflict", f"duplicate binding not allowed: {key_of(same[0])[1]} is the same")


def _check_template(world: World, name: str, context: str) -> None:
    template = world.cached("roletemplates", name)
    if template is None:
        raise _bad(f'roleTemplateName: Invalid value: "{name}": the referenced role template was not found')
    if template.get("locked"):
        raise _bad(f"roleTemplate: Forbidden: referenced role '{name}' is locked and cannot be assigned")
    if template.get("context") != context:
        raise _bad(f'roleTemplate.context: Unsupported value: supported values: "{context}"')


def _check_escalation(world: World, resource: str, caller: Caller, binding: Json) -> None:
    why = f'user "{caller.name}" is attempting to grant RBAC permissions not currently held'
    if resource == GRBS:
        name, held = binding["globalRoleName"], rbac.rules_of(world, caller)
        role = world.store.get("globalroles", name) or {}
        wanted = role.get("rules", []) + rbac.template_rules(world, role.get("inheritedClusterRoles", ()))
        if not (rbac.allows(held, "bind", "globalroles", name) or rbac.covers(held, wanted)):
            raise ApiError(403, "Forbidden", f"errors due to escalation: {why}")
        return
    project = binding.get("projectName", "")
    held = rbac.rules_of(world, caller, binding.get("clusterName") or project.partition(":")[0], project)
    if not rbac.covers(held, rbac.template_rules(world, [binding["roleTemplateName"]])):
        raise ApiError(422, "Invalid", why)


def _check_user(world: World, write: Write) -> None:
    old, new, caller = write.old, write.new, write.caller
    if new and new.get("username") and new["username"] != (old or {}).get("username"):
        if local_provider_hidden(world):
            raise _bad("can't create a local user while the local auth provider is hidden")
        if world.store.find("users", "username", new["username"]):
            raise _bad("username already exists")
    if old is None:
        return
    name = old["metadata"]["name"]
    if world.since("2.13") and name == caller.name and (new is None or new.get("enabled") is False):
        raise _bad("can't deactivate or delete yourself")
    if world.since("2.8.14", "2.9.8", "2.10.4", "2.11"):
        held, theirs = rbac.rules_of(world, caller), rbac.global_rules(world, Caller(name))
        if not (rbac.allows(held, "manage-users", "users", name) or rbac.covers(held, theirs)):
            why = f'user "{caller.name}" is attempting to modify a user with more permissions'
            raise ApiError(400, "ConfirmNoEscalationError", why)
