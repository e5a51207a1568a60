"""Opens a report in headless Chromium: the one on PATH, or the one that CHROMIUM names."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from graphprompt.data import Examples
from graphprompt.discovery.report import write_discovery_report

# Reports run no script, so a second page holds one in a frame and measures it.
_PROBE = """<iframe src="report.html" width="WIDTH" height="800"></iframe><pre id="found"></pre>
<script>
const frame = document.querySelector("iframe");
frame.onload = () => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const visible = node => node.checkVisibility() && node.getBoundingClientRect().height > 20;
  const before = all(".cluster").filter(visible).length;
  all("details:not([open]) summary")[0].click();
  document.getElementById("found").textContent = JSON.stringify({
    heading: page.querySelector("h1").textContent,
    columns: frame.contentWindow.getComputedStyle(all(".figures")[0]).display,
    images: all("img").length,
    broken: all("img").filter(image => !image.naturalWidth).length,
    hidden: all("figure .body").filter(body => !visible(body)).length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    requests: frame.contentWindow.performance.getEntriesByType("resource").length,
    unfolded: all(".cluster").filter(visible).length - before,
  });
};
</script>"""


@pytest.mark.browser
@pytest.mark.parametrize("width", [400, 1280])
def test_a_report_draws_itself_offline(tmp_path, clustering, width):
    browser = os.environ.get("CHROMIUM") or shutil.which("chromium")
    name = '"><img src="missing.png"><script>document.body.remove()</script>' + "x" * 200
    inputs = clustering(600, 120, title=name, class_names=[f"{name}{i}" for i in range(120)])
    images = inputs["examples"]
    inputs["examples"] = Examples(images.images, images.labels, [name] * 600)
    write_discovery_report(tmp_path / "report.html", **inputs)
    (tmp_path / "probe.html").write_text(_PROBE.replace("WIDTH", str(width)))

    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), "--enable-logging=stderr"]
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)

    assert "CONSOLE" not in done.stderr  # where a blocked request or script would show
    found = json.loads(html.unescape(re.search(r'id="found">(.*?)</pre>', done.stdout)[1]))
    assert found.pop("images") > 600
    assert found == {
        "heading": name,
        "columns": "grid",
        "broken": 0,
        "hidden": 0,
        "overflow": 0,
        "requests": 0,
        "unfolded": 50,
    }
