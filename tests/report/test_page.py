"""report.html in a real browser, and a result in a notebook."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import shardsim
from shardsim.report.plots import PLOTS

NAME = "<img src=x onerror=alert(1)> & <b>co</b>"
LAPTOP_WIDTH = 1366

# Added to a copy of the page, to tell the test what the browser made of it.
PROBE = """<script>addEventListener("load", () => {
  const all = selector => [...document.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    heading: all("h1")[0].textContent,
    ops: all("#ops td:first-child b").map(cell => cell.textContent),
    pictures: Object.fromEntries(all("img").map(image => [image.id, image.naturalWidth > 0])),
    outside: all("[src], [href]").filter(each => !each.src?.startsWith("data:")).length,
    scripts: all("script").length - 1,
    overflows: all("html, .wide").some(each => each.scrollWidth > each.clientWidth),
  });
})</script>"""


@pytest.fixture(scope="module")
def result():
    extra = {"op": "reshard", "input": "click"}
    changes = {"params.batch": 64, "name": NAME, f"ops.{NAME}": extra}
    return shardsim.simulate("dlrm", overrides=changes)


def in_chromium(page, profile):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        (pytest.fail if os.environ.get("SHARDSIM_REQUIRE_BROWSER") else pytest.skip)("no Chromium")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--dump-dom"),
        f"--user-data-dir={profile}",
        f"--window-size={LAPTOP_WIDTH},768",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # it will not start as root otherwise
    command = [browser, *flags, page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def test_the_page_is_whole_on_its_own_and_fits_a_laptop(result, tmp_path):
    result.save(tmp_path / "run")
    page = tmp_path / "alone.html"
    page.write_bytes((tmp_path / "run/report.html").read_bytes() + PROBE.encode())
    body = re.search(r"<body[^>]*>(.*)</body>", in_chromium(page, tmp_path / "profile"))[1]
    assert json.loads(html.unescape(body)) == {
        "heading": f"{NAME} on reference",
        "ops": list(result.ops),
        "pictures": dict.fromkeys(PLOTS, True),
        "outside": 0,
        "scripts": 0,
        "overflows": False,
    }


def test_a_notebook_shows_the_ops_and_a_picture(result):
    shown = result._repr_html_()
    assert all(op.bottleneck in shown for op in result.ops.values())
    assert (shown.count("<img"), html.escape(NAME) in shown) == (1, True)
