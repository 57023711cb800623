"""Which config is in force. Only a valid one ever is, and each version is kept."""

from heeler.config.model import Config
from heeler.config.reader import read_config
from heeler.engine import steering
from heeler.engine.controls import InForce
from heeler.engine.core import State
from heeler.engine.plan import Alert
from heeler.errors import Blocked

CURRENT = "heeler.yaml"


async def push(state: State, content: bytes, actor: str) -> Config:
    """Raises ConfigError before it stores anything."""
    config, blobs = read_config(content), state.host.blobs
    await blobs.put(f"configs/{config.version}", content)
    await blobs.put(CURRENT, content)
    before = await state.controls.in_force.get("config")
    if before is None or not before.armed or before.config != config.version:
        await state.controls.in_force.put("config", InForce(config.version, True, state.clock.now()))
        await steering.note(state, actor, "push", config.version, f"put config {config.version} in force")
        await state.request_sweep()
    return config


async def stored(state: State, in_force: InForce) -> Config:
    content = await state.host.blobs.get(f"configs/{in_force.config}")
    if content is None:
        raise Blocked(f"The config in force ({in_force.config}) is gone from the bucket. Run `heeler push`")
    return read_config(content)


async def follow_current(state: State) -> bool:
    """Takes up a `heeler.yaml` that was copied to the bucket, and says whether the one there is usable."""
    # The pointer is read first, so that a push between the two reads is never undone.
    before = await state.controls.in_force.get("config")
    try:
        content = await state.host.blobs.get(CURRENT)
        if content is None and before is None:
            return True
        if content is None:
            raise Blocked(f"{CURRENT} is gone from the bucket")
        if before and before.config == Config.version_of(content):
            return True
        version = read_config(content).version
    except Blocked as problem:
        text = f"{problem}\n" + ("The last good config stays in force." if before else "Nothing is in force.")
        await state.alerts.send(
            Alert(f"config {problem}", "The stored config is unusable", text, "heeler push")
        )
        return False
    await state.host.blobs.put(f"configs/{version}", content)
    after = InForce(version, before is not None and before.armed, state.clock.now())
    if await state.controls.in_force.update("config", lambda now: after if now == before else None):
        await steering.note(state, "", "push", version, f"take config {version} from the bucket")
    return True
