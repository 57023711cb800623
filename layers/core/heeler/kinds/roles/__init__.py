"""Gives Rancher roles to one holder: a person, a raw principal or a service account."""
