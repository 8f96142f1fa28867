import ast
import re
import subprocess
import sys
from pathlib import Path

import evelab


def test_every_public_name_loads():
    assert all(getattr(evelab, name) for name in evelab.__all__)


def test_the_command_line_starts_without_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "evelab", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "evelab.cli" in imported
    assert not imported & {"numpy", "numba", "torch", "matplotlib"}


def test_the_command_line_and_the_reports_name_the_changelogs_newest_version(cli):
    changelog = (Path(__file__).parent.parent / "CHANGELOG.md").read_text()
    newest = re.search(r"^## (\d\S+)", changelog, re.MULTILINE)[1]
    assert evelab.__version__ == newest
    assert cli.run("--version").stdout == f"evelab {newest}\n"
    assert cli("fetch")["versions"]["evelab"] == newest


def nodes_of_the_source(kind):
    for file in Path(evelab.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, kind):
                yield f"{file.name}:{node.lineno}", node


def test_no_line_packs_two_assignments():
    def is_packed(node):
        (target, *_), value = node.targets, node.value
        if not (isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)):
            return False
        is_swap = list(map(ast.unparse, target.elts)) == list(map(ast.unparse, value.elts))[::-1]
        return not is_swap and not any(isinstance(part, ast.Starred) for part in value.elts)

    assert [place for place, node in nodes_of_the_source(ast.Assign) if is_packed(node)] == []


def test_no_text_or_list_is_multiplied_by_a_condition():
    def is_text_or_list(node):
        return isinstance(node, ast.JoinedStr | ast.List | ast.Tuple) or isinstance(getattr(node, "value", None), str)

    def is_condition(node):
        is_bool = isinstance(node, ast.Call) and ast.unparse(node.func) in ("bool", "any", "all", "isinstance")
        return is_bool or isinstance(node, ast.Compare | ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not)

    products = [(place, node) for place, node in nodes_of_the_source(ast.BinOp) if isinstance(node.op, ast.Mult)]
    assert [place for place, node in products if is_text_or_list(node.left) and is_condition(node.right)] == []
