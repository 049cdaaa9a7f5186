import re
import shutil

from genesis_lab import shipped
from genesis_lab.report import html_report


def test_the_page_has_the_runs_title_and_only_what_was_measured(tmp_path):
    folder = shutil.copytree(shipped.RECORDED_QUICKSTART, tmp_path / "run")
    page = html_report.write(
        shipped.NOTEBOOKS / "ablation.ipynb", folder, "<b>P77</b>?"
    ).read_text()
    body = page.partition("<body")[2]
    headings = [re.sub("<.*?>|¶", "", text) for text in re.findall(r"<h[1-3] id.*?>(.*?)</h", body)]
    assert headings == [
        "&lt;b&gt;P77&lt;/b&gt;?",
        "Set-up",
        "Result",
        "Detail",
        "Speed",
        "Output",
        "Did the patches run?",
    ]
    assert re.findall(r'<img alt="(.{14})', body) == ["P77 decodes at"]
    assert "KV cache (tokens)" in body
    assert '<span style="display: inline-block">--max-model-len=1024</span>' in body
    assert str(tmp_path) not in page + (folder / "report.ipynb").read_text()
