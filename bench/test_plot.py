"""The plot, read back as XML."""

import re
from xml.etree import ElementTree

import plot
import pytest


def test_equal_ratios_lie_equally_far_apart_and_names_stay_text():
    setup = {"device_name": "A <card> & more", "rows": 10_000_000, "dimension": 8, "data": "/data/e5.npy"}
    rows = [
        {"batch": 1, "truenear_ms": 0.1, "faiss_ms": 1.0, "torch_ms": 10.0, "speedup_over_best": 10.0},
        {"batch": 1024, "truenear_ms": 100.0},
    ]
    svg = ElementTree.fromstring("".join(plot.draw([{"setup": setup, "results": rows}])))
    marks = [
        (p.get("class"), *map(float, re.findall(r"[\d.]+", p.get("transform"))))
        for p in svg.findall("{*}path")
    ]
    systems, places, _ = zip(*sorted(marks[3:], key=lambda mark: mark[1]), strict=True)
    assert systems == ("truenear", "faiss", "torch", "truenear")
    step = (places[3] - places[0]) / 3
    assert places == pytest.approx([places[0] + at * step for at in range(4)], abs=0.2)
    words = [text.text for text in svg.findall("{*}text")]
    assert {f"{plot.TITLE} on A <card> & more", "batch 1,024", "0.10", "100"} <= set(words)
    assert any(re.fullmatch(r"10M . 8, e5", word) for word in words)
