"""The code in the README and the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, *languages):
    """Fenced blocks, padded so that a line's number is the one it has in the page."""
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if block[1] in languages:
            yield "\n" * text.count("\n", 0, block.start(2)) + block[2]
