import re

import pytest
from click.testing import CliRunner

from combk.ops.cli.main import main
from combk.ops.simulator.baseline_loop import GRIDS


def test_the_demo_retrains_beats_trending_and_headlines_the_strongest_baseline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in GRIDS.keys() - {"trending"}:  # one point each, for speed
        monkeypatch.setitem(GRIDS, name, {key: values[:1] for key, values in GRIDS[name].items()})
    text = CliRunner().invoke(main, ["demo"], catch_exceptions=False).stdout
    assert "Simulated results" in text
    assert int(re.search(r"50 items, W=5, model (\d+)", text)[1]) > 1
    rows = re.findall(r"^  (\S.*?) +([\d,]+) +\d+(?:  \S+%)?$", text, re.MULTILINE)
    clicks = {name: int(count.replace(",", "")) for name, count in rows}
    ours, strongest = clicks.pop("combk"), max(clicks, key=clicks.get)
    assert {"Trending", "Trending, own items first", "CTR top-K"} <= set(clicks)
    assert ours > 1.1 * clicks["Trending"]
    lift, name = re.search(r"strongest baseline: (\S+)% \((.*)\)", text).groups()
    assert (name, float(lift)) == (strongest, pytest.approx(100 * (ours / clicks[strongest] - 1), abs=0.06))
    assert not list(tmp_path.iterdir())
