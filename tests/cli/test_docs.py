"""The manual's examples run, its commands exist, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import gdmkit
import pytest
import typer
from gdmkit.cli import app
from markdown_it import MarkdownIt
from typer.testing import CliRunner

ROOT = Path(__file__).resolve().parents[2]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
SHELL_SYNTAX = re.compile(r"[|&;<>$`*?(){}~]")


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, *languages):
    return [token for token in parse(page) if token.type == "fence" and token.info in languages]


def examples(page):
    """The blocks to run. The README's that install, or run these tests, are left out."""
    found = blocks(page, "sh", "python")
    return found if page in MANUAL else [b for b in found if not re.search("scripts/|pip install", b.content)]


def lines(script):
    return [line for line in script.replace("\\\n", " ").splitlines() if line.strip()]


def plain_command(line):
    """The arguments, if the line is a call of gdmkit that needs no shell."""
    if not line.startswith("gdmkit ") or SHELL_SYNTAX.search(re.sub(r"'[^']*'|\s#.*", "", line)):
        return None
    return shlex.split(line, comments=True)[1:]


def run_shell(script):
    # Files that a block begins by writing need the shell, but the commands after them may not.
    if files := re.match(r"(cat > \S+ <<'END'\n(.*\n)*?END\n|printf .* > \S+\n)+", script):
        subprocess.run(["bash", "-eu", "-c", files[0]], check=True)
        script = script[files.end() :]
    commands = [plain_command(line) for line in lines(script) if not line.startswith("#")]
    if None in commands:
        result = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script], capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, script + result.stderr
        return
    # In this process, which has imported everything already.
    for arguments in commands:
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"gdmkit {shlex.join(arguments)}\n{result.output}"


def links(page):
    inline = (child for token in parse(page) for child in token.children or [])
    return [urlsplit(target) for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    tokens = parse(page)
    titles = (tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "demo"
    gdmkit.demo(folder)
    return folder


@each([page for page in PAGES if examples(page)])
def test_examples_run(page, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "work"))
    namespace = {"__name__": "__main__"}
    with mock.patch.dict(os.environ, PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"):
        for block in examples(page):
            if block.info == "sh":
                run_shell(block.content)
            else:
                # Padded, so that a traceback gives the page's own line numbers.
                exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), namespace)


@each([page for page in PAGES if blocks(page, "console")])
def test_commands_that_are_not_run_exist(page):
    commands = typer.main.get_command(app).commands
    for block in blocks(page, "console"):
        for line in lines(block.content):
            if called := re.match(r"(?:\$ )?gdmkit ([a-z][\w-]*)([^|;&#]*)", line):
                known = {
                    name for p in commands[called[1]].params for name in (*p.opts, *p.secondary_opts)
                } | {"--help"}
                assert set(re.findall(r"(?<= )--[\w-]+", called[2])) <= known, line


@each(PAGES)
def test_links_lead_somewhere(page):
    for link in links(page):
        if not link.scheme:
            target = page.parent / link.path if link.path else page
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in anchors(target), link.geturl()


def test_readme_lists_every_page():
    assert set(MANUAL) <= {ROOT / link.path for link in links(ROOT / "README.md")}


def test_citation_names_this_version():
    assert f"\nversion: {gdmkit.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
