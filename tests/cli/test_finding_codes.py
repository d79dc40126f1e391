"""The manual lists each code that the source gives, with its severity, and no other."""

import ast
import re
from pathlib import Path

import gdmkit

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "findings.md"
SEVERITIES = ("concern", "look", "note")


def test_the_manual_lists_every_code():
    given = set()
    for path in Path(gdmkit.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) in SEVERITIES:
                given.add((ast.literal_eval(node.args[0]), node.func.id))
    listed = re.findall(
        rf"^\| `(\w+)` \| ({'|'.join(SEVERITIES)}) \|", MANUAL.read_text("utf-8"), re.MULTILINE
    )
    assert set(listed) == given
    assert len(dict(listed)) == len(listed), "a code has one severity"
