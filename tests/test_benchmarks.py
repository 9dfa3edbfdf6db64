from benchmarks import chart
from tests.images import ROOT, run_python


def test_a_section_runs():
    printed = run_python("-m", "benchmarks", "inputs", "--only", "1 of 32", "--seconds", 0.01)
    assert len(chart.ratios(f"<!-- inputs -->\n{printed}<!-- end -->", "inputs")) == 2


def test_the_chart_is_drawn_from_the_page(tmp_path):
    page = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    assert all(chart.ratios(page, section) for section in chart.SECTIONS)
    chart.draw(page, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").stat().st_size > 10_000
