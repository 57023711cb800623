"""Passwords, recovery questions and sessions. No secret is kept, so an old password is never checked."""

import secrets

from heeler_sandbox.okta import directory
from heeler_sandbox.okta.call import Call, Routes
from heeler_sandbox.okta.documents import Json, dig, section, text
from heeler_sandbox.okta.events import user_target
from heeler_sandbox.okta.org import Email, Org, User
from heeler_sandbox.okta.user_lifecycle import move, wrong_status
from heeler_sandbox.okta.user_views import find_user, render_user

routes = Routes("users")


def credential_changes(org: Org, current: Json, body: Json) -> Json:
    """The user's fields that the request's credentials set. No password or answer is kept."""
    sent, credentials = section(body, "credentials"), dict(current)
    password = section(sent, "password")
    changes: Json = {"credentials": credentials}
    if dig(sent, "provider.type") in ("FEDERATION", "SOCIAL"):
        credentials["provider"] = sent["provider"]
    if dig(sent, "recovery_question.question"):
        credentials["recovery_question"] = {"question": text(sent, "recovery_question.question")}
    if password.get("value") or password.get("hash") or password.get("hook"):
        source = "OKTA" if password.get("value") else "IMPORT"
        credentials.update(password={}, provider={"type": source, "name": source})
        changes["passwordChanged"] = org.timestamp()
        if source == "IMPORT":
            changes["statusChanged"] = org.timestamp()
    return changes


def _with_password(call: Call, key: str) -> User:
    user = find_user(call, key)
    usable = user.status in ("STAGED", "ACTIVE", "PASSWORD_EXPIRED", "RECOVERY")
    if not usable or "password" not in user.doc["credentials"]:
        raise wrong_status()
    return user


def _change(call: Call, user: User, sent: Json) -> Json:
    changes = credential_changes(call.org, user.doc["credentials"], {"credentials": sent})
    directory.change_user(call.org, user, **changes)
    return dict(changes["credentials"])


@routes.on("POST", "users/{key}/credentials/change_password")
def change_password(call: Call, key: str) -> Json:
    user, body = _with_password(call, key), call.body()
    text(body, "oldPassword.value")
    credentials = _change(call, user, {"password": {"value": text(body, "newPassword.value")}})
    if user.status in ("PASSWORD_EXPIRED", "RECOVERY"):
        directory.change_user(call.org, user, status="ACTIVE", statusChanged=call.org.timestamp())
    call.emit("user.account.update_password", user_target(user))
    return credentials


@routes.on("POST", "users/{key}/credentials/change_recovery_question")
def change_recovery_question(call: Call, key: str) -> Json:
    user, body = _with_password(call, key), call.body()
    for required in ("password.value", "recovery_question.question", "recovery_question.answer"):
        text(body, required)
    return _change(call, user, {"recovery_question": body["recovery_question"]})


@routes.on("POST", "users/{key}/lifecycle/expire_password")
def expire_password(call: Call, key: str) -> Json:
    user = _with_password(call, key)
    move(call, user, "PASSWORD_EXPIRED", "user.account.expire_password")
    return render_user(call.org, user)


@routes.on("POST", "users/{key}/lifecycle/reset_password")
def reset_password(call: Call, key: str) -> Json:
    user = find_user(call, key)
    if user.status in ("STAGED", "SUSPENDED", "DEPROVISIONED"):
        raise wrong_status()
    move(call, user, "RECOVERY", "user.account.reset_password")
    if not call.flag("sendEmail", default=True):
        return {"resetPasswordUrl": f"{call.org.url}/reset_password/{secrets.token_urlsafe(15)}"}
    call.org.emails.append(Email(user.doc["profile"]["email"], "Account password reset"))
    return {}


@routes.on("DELETE", "users/{key}/sessions")
def clear_sessions(call: Call, key: str) -> None:
    call.emit("user.session.clear", user_target(find_user(call, key)))
