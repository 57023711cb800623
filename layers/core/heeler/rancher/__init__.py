"""Rancher: its API, the role that Heeler needs there, and the webhook that reports its changes."""
