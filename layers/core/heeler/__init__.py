"""Heeler keeps Okta and Rancher the way one YAML file says."""
