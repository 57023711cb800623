"""Creates and corrects Okta users, with the types and groups that they need."""

from heeler.kinds.users.export import export_user_types
from heeler.kinds.users.kind import UsersKind

__all__ = ["UsersKind", "export_user_types"]
