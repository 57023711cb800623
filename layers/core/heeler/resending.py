"""Keeps aiohttp from repeating a write of its own accord."""

import aiohttp


async def never_resend(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A second PUT or DELETE would miss the journal, and a second DELETE destroys an Okta user."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise aiohttp.ClientConnectionError from None
