"""Puts Kubernetes manifests in Rancher's `local` cluster, as `kubectl apply` would."""

from heeler.engine.ports import Json
from heeler.errors import Blocked, Forbidden, NotFound, Refused
from heeler.rancher.client import RancherClient, segment


def title(manifest: Json) -> str:
    return f"{manifest['kind']} {manifest['metadata']['name']}"


async def apply(rancher: RancherClient, manifest: Json) -> str:
    """Says whether the object was `created`, `updated` or `unchanged`."""
    metadata = manifest["metadata"]
    within = f"namespaces/{segment(metadata['namespace'])}/" if "namespace" in metadata else ""
    collection = f"/apis/{manifest['apiVersion']}/{within}{_resource(manifest)}"
    address = f"{collection}/{segment(metadata['name'])}"
    try:
        live = await rancher.request("GET", address)
    except NotFound:
        await _write(rancher, "POST", collection, manifest)
        return "created"
    # The server fills in defaults, so only it can tell whether anything differs.
    patched = await _write(rancher, "PATCH", address, manifest)
    return "unchanged" if patched | {"metadata": None} == live | {"metadata": None} else "updated"


async def remove(rancher: RancherClient, manifest: Json) -> bool:
    """Says whether it was there."""
    place = _resource(manifest), manifest["metadata"]["name"], manifest["metadata"].get("namespace", "")
    if live := await rancher.get(*place):
        await rancher.delete(*place, uid=live["metadata"]["uid"])
    return live is not None


def _resource(manifest: Json) -> str:
    return f"{manifest['kind'].lower()}s"


async def _write(rancher: RancherClient, method: str, address: str, manifest: Json) -> Json:
    try:
        return await rancher.request(method, f"{address}?fieldValidation=Strict", manifest)
    except Refused as refusal:
        if isinstance(refusal, Forbidden) or "webhooks" not in manifest:
            raise
        # Kubernetes quotes what it refuses, and a webhook's address holds its secret.
        raise Blocked(
            f"Rancher answered {refusal.status} {refusal.code} to the {title(manifest)}. It takes only an "
            "https address, and Kubernetes 1.28 or later. For details, pipe --print to `kubectl apply -f -`."
        ) from None
