"""A headless Chromium, driven through chromedriver's WebDriver API."""

import asyncio
import os
import re
import shutil
from contextlib import asynccontextmanager

import aiohttp
import pytest

_ARGUMENTS = (
    *("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1400,900"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


class Browser:
    def __init__(self, http, url):
        self._http, self.url = http, url

    async def call(self, method, path, body=None):
        async with self._http.request(method, self.url + path, json=body) as reply:
            value = (await reply.json())["value"]
        assert reply.status == 200, value
        return value

    async def open(self, path):
        await self.call("POST", "/url", {"url": path.as_uri()})

    async def run(self, script, *arguments):
        return await self.call("POST", "/execute/sync", {"script": script, "args": arguments})

    async def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
        return await self.run(script, selector)

    async def click(self, selector):
        await self.call("POST", f"{await self._element(selector)}/click", {})

    async def type(self, selector, text):
        """Replaces what is there: the keys are Control+A, and Backspace."""
        keys = "\ue009a\ue000\ue003" + text
        await self.call("POST", f"{await self._element(selector)}/value", {"text": keys})

    async def errors(self):
        return [entry["message"] for entry in await self.call("POST", "/se/log", {"type": "browser"})]

    async def _element(self, selector):
        found = await self.call("POST", "/element", {"using": "css selector", "value": selector})
        return f"/element/{next(iter(found.values()))}"


@asynccontextmanager
async def open_browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver on PATH")
    process = await asyncio.create_subprocess_exec(driver, "--port=0", stdout=asyncio.subprocess.PIPE)
    try:
        port = None
        async for line in process.stdout:
            if port := re.search(rb"successfully on port (\d+)", line):
                break
        assert port, "chromedriver did not start"
        async with aiohttp.ClientSession() as http:
            browser = Browser(http, f"http://127.0.0.1:{int(port[1])}/session")
            options = {"goog:chromeOptions": {"binary": chromium, "args": _ARGUMENTS}}
            session = await browser.call("POST", "", {"capabilities": {"alwaysMatch": options}})
            browser.url += f"/{session['sessionId']}"
            try:
                yield browser
            finally:
                await browser.call("DELETE", "")
    finally:
        process.terminate()
        await process.wait()
