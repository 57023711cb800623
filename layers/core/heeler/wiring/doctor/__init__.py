"""`heeler doctor`: checks of credentials, rights and wiring. None of them writes."""

from heeler.concurrency import each
from heeler.config.model import Config
from heeler.engine.kind import Pages
from heeler.engine.ports import Json
from heeler.wiring.app import Heeler
from heeler.wiring.assembly import topics_of
from heeler.wiring.doctor import okta, people, rancher, stack
from heeler.wiring.doctor.checks import Examination


async def examine(heeler: Heeler, config: Config | None, pages: Pages) -> Json:
    """With no config, it checks what `scan` needs."""
    exam = Examination(heeler.context(config or Config()), pages, has_config=config is not None)
    section, uses_okta = config and config.rancher, config is None or bool(topics_of(config))
    parts = [okta.examine(exam)] if uses_okta else []
    if section or config is None:
        parts.append(rancher.examine(exam))
    if section and section.manages_people:
        parts.append(people.examine(exam, section))
    if heeler.host.stack:
        parts.append(stack.examine(exam, heeler.state))
    return {"checks": [check._asdict() for checks in await each(parts) for check in checks]}
