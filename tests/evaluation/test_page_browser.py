"""The page as Chromium lays it out, in frames as wide as a phone, a tablet and a laptop."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from proattention._reports.page.render import write_page
from tests.evaluation.page_samples import HOSTILE, record, report

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(BROWSER is None, reason="Chromium is not on PATH")

# The page allows no script, so an outer page measures it.
PROBE = """<!doctype html><meta charset="utf-8"><pre></pre>
<iframe src="report.html" width="360" height="740"></iframe>
<iframe src="report.html" width="770" height="740"></iframe>
<iframe src="report.html" width="1200" height="740" style="color-scheme: dark"></iframe>
<script>
const measure = (frame) => {
  const page = frame.contentDocument, all = (query) => [...page.querySelectorAll(query)];
  const box = (element) => element.getBoundingClientRect();
  const share = (element, x) => (x - box(element.parentNode).left) / box(element.parentNode).width;
  const style = frame.contentWindow.getComputedStyle(page.body);
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    verdictBottom: box(page.querySelector("h1")).bottom,
    foreign: all("script, img, iframe, object, a").length,
    requests: frame.contentWindow.performance.getEntriesByType("resource").length,
    bars: all(".bar").map((bar) => share(bar, box(bar).right)),
    gains: all("#gain .dot").map((dot) => share(dot, box(dot).left + box(dot).width / 2)),
    marks: all("mark").map((mark) => mark.textContent),
    warning: page.querySelector("#warnings li").innerText,
    colours: [style.color, style.backgroundColor],
  };
};
onload = () => {
  const frames = [...document.querySelectorAll("iframe")];
  document.querySelector("pre").textContent = JSON.stringify(frames.map(measure));
};
</script>"""


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    text = f"A fine {HOSTILE} {'w' * 200}"
    write_page(report(HOSTILE), [record(text=text)], folder / "report.html")
    (folder / "probe.html").write_text(PROBE, encoding="utf-8")
    command = [
        BROWSER,
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        f"--user-data-dir={folder / 'profile'}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        "--dump-dom",
        (folder / "probe.html").as_uri(),
    ]
    output = subprocess.run(command, capture_output=True, check=True, timeout=180, encoding="utf-8")
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", output.stdout)[1]))


def test_the_page_fits_and_opens_on_the_verdict(frames):
    for frame in frames:
        assert frame["overflow"] == 0
        assert frame["verdictBottom"] < 400


def test_nothing_is_loaded_and_markup_shows_as_text(frames):
    for frame in frames:
        assert (frame["foreign"], frame["requests"]) == (0, 0)
        assert frame["warning"] == f"A warning. {HOSTILE}"
        assert frame["marks"] == ["fine", "fien"]


def test_charts_are_drawn_to_scale(frames):
    for frame in frames:
        assert frame["bars"] == pytest.approx([0.9, 0.88, 0.5, 0.7, 0.5, 0.52, 0.4, 0.3], abs=0.01)
        # The axis runs from -30 to +30 points.
        gains = [0.6 * position - 0.3 for position in frame["gains"]]
        assert gains == pytest.approx([-0.1, 0.02, 0.2, -0.02], abs=0.005)


def test_light_and_dark_are_both_legible(frames):
    light, _, dark = ([int(re.search(r"\d+", c)[0]) for c in frame["colours"]] for frame in frames)
    assert light[1] - light[0] > 180
    assert dark[0] - dark[1] > 180
