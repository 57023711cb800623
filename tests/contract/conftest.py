import aiohttp
import pytest

from tests.support.okta_rig import Api, Rig


@pytest.fixture
async def rig():
    rig = Rig()
    await rig.org.start()
    yield rig
    for close in rig.closers:
        await close()


@pytest.fixture
def okta(rig):
    return rig.client()


@pytest.fixture
async def api(rig):
    """Plain HTTP to the Okta simulator, with the product's token."""
    async with aiohttp.ClientSession() as session:
        yield Api(session, rig.org.url, rig.org.api_token)
