"""Every example in the docs runs, and every key and field is documented."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import shardsim
from shardsim.cli import main
from shardsim.config.model import Settings
from shardsim.explore.sweeps import study  # noqa: F401 (it imports every class of settings)
from shardsim.results.fields import Fields

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "DEVELOPERS.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    examples = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text)
    for language, code in [] if page.name == "extending.md" else examples:  # which has its own test
        if language == "python":
            exec(code, {})
        elif language == "yaml":
            file = Path(re.match(r"# (\S+\.yaml)\n", code)[1])
            file.write_text(code)
            if "ops:" in code:
                ops = shardsim.simulate(file).ops.values()
                assert all(op.error is None or op.error.relative < 0.1 for op in ops)
        for command in re.findall(r"(?m)^printf .*", code):
            subprocess.run(command, shell=True, check=True)
        for command in re.findall(r"(?m)^shardsim .*", code):
            monkeypatch.setattr(sys, "argv", shlex.split(command, comments=True))
            with pytest.raises(SystemExit) as exit:
                main()
            assert exit.value.code == 0, command
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_nothing_installs_a_package_of_our_name_which_is_not_ours():
    for file in [*PAGES, *ROOT.glob("sim/**/*.py")]:
        assert not re.search(r"pip install \W?shardsim", file.read_text()), file


def fields_of(base):
    return {name for cls in base.__subclasses__() for name in {*cls.model_fields, *fields_of(cls)}}


def quoted_words(*pages):
    text = " ".join(page.read_text() for page in pages)
    quoted = re.findall(r"(?m)`[^`\n]+`|^## \w+$", text)
    return set(re.findall(r"\w+", " ".join(quoted)))


def test_every_report_field_is_defined():
    assert fields_of(Fields) <= quoted_words(ROOT / "docs/reports.md")


def test_every_yaml_key_and_public_name_is_documented():
    assert fields_of(Settings) | set(shardsim.__all__) <= quoted_words(*PAGES)
