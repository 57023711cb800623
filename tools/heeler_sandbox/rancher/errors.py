"""A refusal, and the two shapes in which Rancher sends one."""

from heeler_sandbox.rancher.kinds import Json, Kind


class ApiError(Exception):
    def __init__(self, code: int, reason: str, message: str, details: Json | None = None) -> None:
        super().__init__(message)
        self.code, self.reason, self.message, self.details = code, reason, message, details

    def as_status(self) -> Json:
        status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
        details = {"details": self.details} if self.details else {}
        return status | {"message": self.message, "reason": self.reason, "code": self.code} | details

    def as_norman(self) -> Json:
        error = {"type": "error", "status": str(self.code), "message": self.message}
        if self.code == 401:
            return error
        return error | {"baseType": "error", "code": self.reason}


def details(kind: Kind, name: str) -> Json:
    return {"name": name, "group": kind.group, "kind": kind.resource}


def bad_request(message: str) -> ApiError:
    return ApiError(400, "BadRequest", message)


def unauthorized(message: str = "must authenticate") -> ApiError:
    return ApiError(401, "Unauthorized", f"Unauthorized 401: {message}")


def not_found(kind: Kind, name: str) -> ApiError:
    return ApiError(404, "NotFound", f'{kind} "{name}" not found', details(kind, name))


def not_allowed() -> ApiError:
    return ApiError(
        405, "MethodNotAllowed", "the server does not allow this method on the requested resource"
    )


def conflict(kind: Kind, name: str, why: str) -> ApiError:
    message = f'Operation cannot be fulfilled on {kind} "{name}": {why}'
    return ApiError(409, "Conflict", message, details(kind, name))


def invalid(kind: Kind, name: str, why: str) -> ApiError:
    message = f'{kind.name}.{kind.group} "{name}" is invalid: {why}'
    return ApiError(422, "Invalid", message, details(kind, name) | {"kind": kind.name})


def denied(webhook: str, code: int, reason: str, why: str) -> ApiError:
    return ApiError(code, reason, f'admission webhook "{webhook}" denied the request: {why}')
