import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from shardsim.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("SHARDSIM_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of golden values and measured timings, which is not part of the project."""
    default = Path(__file__).parents[2] / "shared"
    folder = Path(os.environ.get("SHARDSIM_REFERENCE", default))
    if not (folder / "golden").is_dir():
        message = f"no reference data in {folder}; set SHARDSIM_REFERENCE"
        pytest.fail(message) if os.environ.get("SHARDSIM_REQUIRE_REFERENCE") else pytest.skip(
            message
        )
    return folder


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["shardsim", *arguments])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run
