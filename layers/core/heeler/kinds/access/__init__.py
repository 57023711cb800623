"""Keeps people's access to Rancher in step with Okta: first logins, movers, leavers and rehires."""

from heeler.kinds.access.kind import AccessKind

__all__ = ["AccessKind"]
