"""The worked example in the docs, followed to the letter in a copy of the project."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def patched(text, diff):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old = "".join(line[1:] for line in lines if line[0] == " ")
        assert text.count(old) == 1
        text = text.replace(old, "".join(line[1:] for line in lines))
    return text


@pytest.mark.skipif((ROOT / "sim/shardsim/ops/rms_norm.py").exists(), reason="done by hand")
def test_a_new_op_and_a_new_chip(tmp_path):
    for folder in ("sim", "hw_configs", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    page = (ROOT / "docs/extending.md").read_text()
    for language, name, code in re.findall(r"(?ms)^```(\w+)\n# (\S+)\n(.*?)^```", page):
        file = tmp_path / name
        file.write_text(patched(file.read_text(), code) if language == "diff" else code)

    def run(*command):
        done = subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stdout.decode()
        return done.stdout.decode()

    assert "3 passed" in run("pytest", "-o", "pythonpath=sim tests", "tests/ops/test_rms_norm.py")
    run("ruff", "check", "sim/shardsim/ops", "tests/ops/test_rms_norm.py")
