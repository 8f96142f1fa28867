import importlib
import inspect
from pathlib import Path

import pytest
import typer

import evelab
from evelab.cli import app


@pytest.fixture
def table(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    return importlib.import_module("commands")


def test_every_command_has_a_row_of_timings(table):
    def names(group):
        for name, command in group.commands.items():
            yield from (f"{name} {inner}" for inner in names(command)) if hasattr(command, "commands") else [name]

    assert set(table.COMMANDS) == set(names(typer.main.get_command(app)))


def test_every_public_function_model_and_accumulator_has_a_row_of_timings(table):
    def works(thing):
        return inspect.isfunction(thing) or (inspect.isclass(thing) and {"fit", "update"} & set(dir(thing)))

    modules = (evelab, evelab.cipher)
    public = {f"{one.__name__}.{name}" for one in modules for name in one.__all__ if works(getattr(one, name))}
    assert set(table.FUNCTIONS) == public
