"""Follows docs/deploying.md as a reader would: saves its files and runs its commands, in order."""

import asyncio
import os
import platform
import re
import shutil
import sys
from pathlib import Path

from tests.support.ministack import ROOT, tool

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"as\s+`(\w+\.\w+)`")


class Reader:
    def __init__(self, directory, own_values, **environment):
        """`own_values` are what the reader puts in place of the page's examples, in files only."""
        self.directory = directory
        self.printed = {}  # by command
        self._own_values = own_values
        self._sections = re.split("^## ", (ROOT / "docs/deploying.md").read_text(), flags=re.MULTILINE)[1:]
        path = [tool("bin/aws").parent, Path(sys.executable).parent, os.environ["PATH"]]
        self._environment = os.environ | environment
        self._environment |= {
            "PATH": os.pathsep.join(map(str, path)),
            "HEELER_LAYER_ARCH": platform.machine(),
        }
        for part in ("layers", "functions", "events"):
            shutil.copytree(ROOT / part, directory / part, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "template.yaml", directory)

    async def read(self, *, until=None):
        """Goes on from where it stopped, up to the heading that starts so."""
        while self._sections and not (until and self._sections[0].startswith(until)):
            section = self._sections.pop(0)
            for block in BLOCK.finditer(section):
                if block[1] == "sh":
                    for command in block[2].splitlines():
                        self.printed[command] = await self.run(command)
                else:
                    self._save(FILE_NAME.findall(section[: block.start()])[-1], block[2])

    async def run(self, command):
        """Answers yes to a question."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_shell(
            command, cwd=self.directory, env=self._environment, stdin=pipe, stdout=pipe, stderr=pipe
        )
        out, err = (stream.decode() for stream in await process.communicate(b"y\n"))
        assert process.returncode == 0, f"{command}\n{out[-4000:]}\n{err[-2000:]}"
        return out

    def _save(self, name, text):
        for example, own in self._own_values.items():
            text = text.replace(example, own)
        (self.directory / name).write_text(text)
