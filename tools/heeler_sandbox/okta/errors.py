"""Okta's error replies."""

import secrets
from typing import Any

ITALIAN = {
    "E0000001": "Convalida API non riuscita",
    "E0000006": "Non si dispone dell'autorizzazione per eseguire l'azione richiesta",
    "E0000007": "Risorsa non trovata",
}

BY_STATUS = {
    400: ("E0000001", "Api validation failed: request"),
    401: ("E0000011", "Invalid token provided"),
    403: ("E0000006", "You do not have permission to perform the requested action"),
    404: ("E0000007", "Not found: Resource not found"),
    405: ("E0000022", "The endpoint does not support the provided HTTP method"),
    409: ("E0000195", "Api validation failed due to conflict"),
    411: ("E0000003", "Length Required"),
    412: ("E0000195", "The resource has changed since it was read"),
    423: ("E0000239", "Policy priorities are being reconciled. Please try again later."),
    429: ("E0000047", "API call exceeded rate limit due to too many requests."),
    500: ("E0000009", "Internal Server Error"),
    503: ("E0000010", "Service is in read only mode"),
}


class OktaError(Exception):
    def __init__(self, status: int, code: str, summary: str, *causes: str) -> None:
        super().__init__(code, summary, *causes)
        self.status, self.code, self.summary, self.causes = status, code, summary, causes
        self.headers: dict[str, str] = {}

    def body(self, language: str) -> dict[str, Any]:
        # Okta translates the summary and leaves the causes in English.
        summary = ITALIAN.get(self.code, "Richiesta non riuscita") if language == "it" else self.summary
        return {
            "errorCode": self.code,
            "errorSummary": summary,
            "errorLink": self.code,
            "errorId": "oae" + secrets.token_urlsafe(16),
            "errorCauses": [{"errorSummary": cause} for cause in self.causes],
        }


def for_status(status: int) -> OktaError:
    return OktaError(status, *BY_STATUS.get(status, BY_STATUS[500 if status >= 500 else 400]))


def invalid(subject: str, *causes: str) -> OktaError:
    return OktaError(400, "E0000001", f"Api validation failed: {subject}", *causes)


def invalid_field(name: str, problem: str) -> OktaError:
    return invalid(name, f"{name}: {problem}")


def duplicate(name: str) -> OktaError:
    return invalid_field(name, "An object with this field already exists in the current organization")


def malformed() -> OktaError:
    return OktaError(400, "E0000003", "The request body was not well-formed.")


def not_found(key: str, sort: str) -> OktaError:
    return OktaError(404, "E0000007", f"Not found: Resource not found: {key} ({sort})")


def read_only(name: str) -> OktaError:
    return OktaError(403, "E0000077", f"Cannot modify the {name} attribute because it is read-only.")
