"""Sorts Okta's error replies by status and error code. Their text may be translated, so it is only shown."""

from heeler.errors import Blocked, Forbidden, HeelerError, NotFound, Refused, Retry, Stale
from heeler.okta.pacing import seconds_to_reset
from heeler.okta.transport import Reply

_NO_SESSION = "E0000005"
_NOT_PERMITTED = "E0000006"
_NOT_FOUND = "E0000007"
_NO_SUCH_FEATURE = "E0000015"

_SCOPE_BY_PREFIX = {"meta/types": "userTypes", "meta/schemas": "schemas", "zones": "networkZones"}


def rejects_credential(reply: Reply) -> bool:
    code = reply.text("errorCode")
    return (reply.status == 401 and code != _NO_SUCH_FEATURE) or (reply.status == 403 and code == _NO_SESSION)


def is_passing(reply: Reply) -> bool:
    return reply.status in (408, 409, 423) or reply.status >= 500


def failure(method: str, path: str, reply: Reply, now: float) -> HeelerError:
    """The error for a reply that is not a success. `path` is below /api/v1, without its query."""
    status, code = reply.status, reply.text("errorCode")
    answer = f"Okta answered {method} {path} with {_explanation(reply)}"
    if status == 429:
        return Retry(answer, after=seconds_to_reset(reply.headers, now))
    if status == 412:
        return Stale(answer)
    if is_passing(reply):
        return Retry(answer)
    if rejects_credential(reply):
        return Blocked(
            f"{answer}. The credential is wrong, expired or revoked, or is for another org: replace it"
        )
    # A missing scope can come as a bare 403, explained only in this header.
    lacks_scope = "insufficient_scope" in reply.headers.get("WWW-Authenticate", "")
    if status == 403 and (code == _NOT_PERMITTED or lacks_scope):
        cure = f"It needs an admin role that allows this and, for a service app, {scope_for(method, path)}"
        return Forbidden(f"{answer}. {cure}", status, code)
    if status == 404 and code == _NOT_FOUND:
        return NotFound(answer, status, code)
    if not code:
        answer += ". That is not an answer of Okta's API: check the org's URL and any proxy"
    return Refused(answer, status, code)


def scope_for(method: str, path: str) -> str:
    path = path.strip("/")
    named = (name for prefix, name in _SCOPE_BY_PREFIX.items() if path.startswith(prefix))
    reads = method == "GET" or path == "policies/simulate"
    return f"okta.{next(named, path.partition('/')[0])}.{'read' if reads else 'manage'}"


def _explanation(reply: Reply) -> str:
    causes = reply.body.get("errorCauses") if isinstance(reply.body, dict) else None
    texts = [reply.text("errorSummary")]
    if isinstance(causes, list):
        texts += [str(cause.get("errorSummary", "")) for cause in causes if isinstance(cause, dict)]
    heading = f"{reply.status} {reply.text('errorCode')}".rstrip()
    detail = "; ".join(text.rstrip(".") for text in texts if text)[:1000]
    return f"{heading}: {detail}" if detail else heading
