"""Turn Okta's and Rancher's calls into hints. Synchronous and on the standard library, to start fast."""

from heeler.receivers.okta import OktaReceiver
from heeler.receivers.rancher import RancherReceiver

__all__ = ["OktaReceiver", "RancherReceiver"]
