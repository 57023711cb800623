"""A stateful simulator of Rancher 2.8 to 2.15, served on loopback."""

from heeler_sandbox.rancher.errors import ApiError
from heeler_sandbox.rancher.simulator import LATEST, RancherSimulator

__all__ = ["LATEST", "ApiError", "RancherSimulator"]
