"""The audit's page, measured in a real browser."""

import html
import json
import re

import pytest
from support import artifacts, tools
from support.artifacts import relink, wheel
from support.running import run_program

pytestmark = pytest.mark.linux
# The report allows no script of its own, so a page around it does the measuring.
FRAME = """<iframe src="report.html" width="1280" height="800"></iframe><iframe src="report.html" width="400"></iframe>
<script>onload = () => {
  const all = selector => [...frames[0].document.querySelectorAll(selector)], box = e => e.getBoundingClientRect();
  const inside = (b, x, y) => b.left + 1 < x && x < b.right - 1 && b.top + 1 < y && y < b.bottom - 1;
  const crosses = line => [...Array(line.getTotalLength() | 0).keys()].some(length => {
    const point = line.getPointAtLength(length).matrixTransform(line.getScreenCTM());
    return all("rect").some(rect => inside(box(rect), point.x, point.y));
  });
  const colour = e => frames[0].getComputedStyle(e).color, red = colour(all(".bad")[0]);
  document.body.textContent = JSON.stringify({
    first: all(".notice")[0].innerText, bottom: box(all(".notice")[0]).bottom,
    red: all("td, h2, h3, .notice").filter(e => colour(e) == red).map(e => e.innerText.split(/[ :]/)[0]),
    commands: all("pre").filter(e => frames[0].getComputedStyle(e).userSelect == "all").map(e => e.innerText),
    labels: all("rect + text").map(e => e.textContent),
    cut: all("rect + text").filter(e => box(e).right > box(e.previousSibling).right).length,
    lines: all("path").length, crossing: all("path").filter(crosses).length,
    heads: all("th").map(e => e.innerText),
    sideways: [0, 1].some(n => frames[n].document.documentElement.scrollWidth > frames[n].innerWidth),
  });
}</script>"""


def test_the_answer_comes_first_and_the_graph_can_be_followed(kiln, tmp_path):
    tree = artifacts.linux(tmp_path / "tree")
    artifacts.kernels(tree / "torch/lib/libtorch_cuda.so", "sm_80")
    long = relink(tree, "libtensorpipe_with_a_very_long_name<b>.so.12.4", search="-Wl,-rpath,/build")
    relink(tree, "libc10.so", long, relink(tree, "libsecond.so"))
    page = kiln("audit", wheel(tree, cuda="12.6"), "--gpu=rtx5090", "--format=html", status=1).out
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    (tmp_path / "frame.html").write_text(FRAME)
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", "--dump-dom"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/profile"]
    dom = run_program([tools.system("chromium", "chromium"), *options, (tmp_path / "frame.html").as_uri()]).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert seen["first"].startswith("NO torch 2.6.0")
    assert seen["commands"] == ["pip install torch==2.7.1+cu128 --index-url https://download.pytorch.org/whl/cu128"]
    assert seen["bottom"] < 400
    assert seen["red"] == ["NO", "FAIL", "error", "12.0", "Blackwell", "RTX", "no", ""]
    assert f"torch/lib/{long.name}" in seen["labels"]
    assert len(set(seen["labels"])) == len(seen["labels"])
    assert (seen["lines"], seen["crossing"], seen["cut"], seen["sideways"]) == (6, 0, 0, False)
    assert seen["heads"][:2] == ["fact", "value"]
