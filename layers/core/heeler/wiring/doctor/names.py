"""Names that do nothing when misspelt, and that `plan` lets pass since they may come to mean something."""

from collections.abc import Iterator
from contextlib import suppress

from heeler.concurrency import each, together
from heeler.config.model import Config
from heeler.kinds.roles.catalog import Catalog, Unresolved
from heeler.kinds.roles.store import Store
from heeler.okta.client import OktaClient, path, quote_value
from heeler.wiring.doctor.checks import Check, Examination, attempt

_PROTECT, _GRANTS = "protect", "Grants"


async def examine(exam: Examination) -> list[Check]:
    protected, globs = await together(attempt(_PROTECT, _protected(exam)), attempt(_GRANTS, _globs(exam)))
    return [*protected, *globs]


async def _protected(exam: Examination) -> list[Check]:
    context, names = exam.context, exam.context.config.protect
    found = await each(_is_in_okta(context.okta, name) for name in names)
    missing = [name for name, is_found in zip(names, found, strict=True) if not is_found]
    if missing and context.config.rancher:
        local = {user.username.casefold() for user in await Store(context).list_users(exam.pages)}
        missing = [name for name in missing if name.casefold() not in local]
    cure = "Write the whole login, as Okta has it."
    return [Check(_PROTECT, "warning", f"`{name}` is nobody's login", cure) for name in missing]


async def _is_in_okta(okta: OktaClient, name: str) -> bool:
    if "/" in name:  # Okta takes no slash in the path
        return bool(await okta.list("/users", {"search": f"profile.login eq {quote_value(name)}"}))
    # Okta also answers to the part before the `@`, which `protect` does not.
    user = await okta.find(path("users", name))
    return bool(user and name.casefold() in (user["id"].casefold(), user["profile"]["login"].casefold()))


async def _globs(exam: Examination) -> list[Check]:
    config = exam.context.config
    if not (config.rancher and any(set("*?[") & set(g.cluster or "") for g in config.rancher.access or ())):
        return []
    return list(_idle_globs(config, await Catalog.read(exam.pages, exam.context.rancher)))


def _idle_globs(config: Config, catalog: Catalog) -> Iterator[Check]:
    for index, grant in enumerate((config.rancher and config.rancher.access) or ()):
        with suppress(Unresolved):  # `plan` reports those
            if not catalog.resolve(grant):
                place = "/".join(filter(None, (grant.cluster, grant.project)))
                detail = f"{config.where('rancher', 'access', index)}: `{place}` matches nothing"
                yield Check(_GRANTS, "warning", detail, "Check the spelling, and a glob's letter case.")
