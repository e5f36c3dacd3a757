"""The examples in the docstrings and the manual run, and the manual's links lead somewhere."""

import doctest
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest

from shoal import cli

ROOT = Path(__file__).parents[1]


def holding(text, paths):
    return sorted(path for path in paths if text in path.read_text("utf-8"))


MODULES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in holding(">>> ", (ROOT / "src").rglob("*.py"))
]
MANUAL = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = holding("```python", MANUAL)


@pytest.mark.parametrize("module", MODULES)
def test_docstrings(module):
    result = doctest.testmod(import_module(module), verbose=False)
    assert result.attempted
    assert not result.failed


def run_commands(block):
    for line in block.splitlines():
        words = shlex.split(line.removeprefix("$ "), comments=True) if "shoal " in line[:8] else []
        if words[:1] == ["shoal"]:
            with pytest.raises(SystemExit) as stopped:
                cli.run(words[1 : words.index(">") if ">" in words else None])
            assert not stopped.value.code, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    run_page(page)


def run_page(page):
    names = {}
    for kind, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
        if kind in ("sh", "console") and page.parent.name == "examples":
            run_commands(code)
        elif kind == "python" and code.startswith(">>>"):
            session = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), 0)
            assert not doctest.DocTestRunner(verbose=False).run(session, clear_globs=False).failed
            names = session.globs
        elif kind == "python":
            exec(compile(code, str(page), "exec"), names)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in MANUAL:
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken
