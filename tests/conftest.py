import json
import os
from pathlib import Path

os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from evelab.cli import app

settings.register_profile(
    "quick", max_examples=30, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def measured():
    if "EVELAB_TEST_DATA" not in os.environ:
        pytest.skip("EVELAB_TEST_DATA does not name the folder of measured traces")
    return Path(os.environ["EVELAB_TEST_DATA"]).resolve()


class Commands:
    def __call__(self, *arguments, status=0):
        """The command's JSON."""
        result = self.run(*arguments, "--json", status=status)
        return json.loads(result.stdout, parse_constant=pytest.fail)

    def run(self, *arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def error(self, *arguments):
        result = self.run(*arguments, status=2)
        assert not result.stdout
        assert result.stderr.count("Error: ") == 1
        return result.stderr


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVELAB_CACHE", str(tmp_path / "cache"))
    return Commands()
