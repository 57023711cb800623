"""What an org holds before anyone has changed it."""

from heeler_sandbox.okta import apps, directory, events, user_types
from heeler_sandbox.okta.org import Org


def furnish(org: Org) -> None:
    description = "Okta user profile template with default permission settings"
    author = events.system(org).actor["id"]
    org.default_type_id = user_types.new_type(org, "user", "User", description, author).doc["id"]
    everyone = {"name": "Everyone", "description": "All users in your organization"}
    org.everyone_id = directory.new_group(org, everyone, "BUILT_IN").id
    for name, label in (("saasure", "Okta Admin Console"), ("okta_enduser", "Okta Dashboard")):
        apps.new_app(org, {"name": name, "label": label, "signOnMode": "OPENID_CONNECT"})
    rancher = apps.new_app(org, {"label": "Rancher", "signOnMode": "SAML_2_0"})
    apps.assign_group(org, rancher, org.everyone_id)
