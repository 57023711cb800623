"""One `sam build` and one `sam deploy` into ministack, shared by the tests of a file."""

import sys

import pytest
import pytest_asyncio

from tests.deploy.deployed import deploy


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def deployed(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("ministack runs the layer's Linux wheels on this machine")
    async with deploy(tmp_path_factory.mktemp("deploy")) as deployed:
        yield deployed
