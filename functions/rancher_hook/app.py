"""Receives Rancher's admission reviews, allows every one, and queues the keys that they are about."""

from heeler.aws.handlers.hooks import connect
from heeler.receivers import RancherReceiver
from heeler.receivers.http import Event, Response

receiver = RancherReceiver(*connect())


def handler(event: Event, context: object) -> Response:
    return receiver.handle(event)
