"""The examples in the README and the manual run as written, and their links lead somewhere."""

import re
import shlex

import pytest
from pages import ROOT, blocks

from resize_tvm import cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(blocks(page, "python"))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for code in blocks(page, "python"):
        exec(compile(code, str(page), "exec"), namespace)


@every_page
def test_commands_parse(page):
    for code in blocks(page, "sh", "bash", "shell", "console"):
        joined = code.replace("\\\n", " ")
        for words in re.findall(r"^(?:\$ )?(?:\S+/)?resize-tvm (\w[^|>\n]*)", joined, re.MULTILINE):
            if "--help" not in words:
                assert cli._parser().parse_args(shlex.split(words, comments=True)).run


@every_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#([^)]+)", prose):
        text = (page.parent / target if target else page).read_text(encoding="utf-8")
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_every_note_that_is_cited_exists():
    files = [
        path
        for package in ("resize_tvm", "topi_ref")
        for suffix in ("py", "cc", "h")
        for path in (ROOT / package).rglob(f"*.{suffix}")
    ]
    text = "\n".join(path.read_text(encoding="utf-8") for path in [*files, *PAGES])
    titles = set(re.findall(r"^(?:// )?Note \[([\w ]+)\]$", text, re.MULTILINE))
    assert titles == set(re.findall(r"Note\s+(?:# )?\[([\w ]+)\]", text))
