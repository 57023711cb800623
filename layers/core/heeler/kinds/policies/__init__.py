"""Keeps Okta's enrollment, app sign-on, session and password policies as declared, with no lockout."""

from heeler.kinds.policies.export import export_policies
from heeler.kinds.policies.kind import PoliciesKind

__all__ = ["PoliciesKind", "export_policies"]
