"""The search box, and what is shown beside a search."""

import json
import re

from browsing import load, path, texts
from playwright.sync_api import expect


def test_one_box_searches_by_words_a_vector_a_point_or_both(tab, server):
    page = tab.open("shop", "search")
    for query, reading, request in [
        ("red shoes", "Search by the words “red shoes”.", {"text": "red shoes"}),
        ("2024", "Search by the words “2024”.", {"text": "2024"}),
        ("[blue] hat", "Search by the words “[blue] hat”.", {"text": "[blue] hat"}),
        ("0 1", "Search by this vector.", {"vector": [0, 1]}),
        (
            "hat [0.9, 0.1] blue",
            "Hybrid search by this vector and",
            {"vector": [0.9, 0.1], "text": "hat blue"},
        ),
        (
            "like:1 scarf",
            "Hybrid search by the vector of point 1 and",
            {"like": {"ids": [1]}, "text": "scarf"},
        ),
    ]:
        tab.search(query)
        hits = json.loads(server.ask("POST", f"{path('shop')}/search", request))["hits"]
        assert hits
        expect(tab.column(1)).to_have_text([json.dumps(hit["id"]) for hit in hits])
        expect(page.locator("#reading")).to_contain_text(reading)
    page.get_by_label("Words in").select_option("colour")
    tab.search("green")
    expect(page.get_by_role("status")).to_have_text("1 hit by the words in “colour”")
    tab.search("sku-6 ")
    expect(page.get_by_text('A point has the id "sku-6"')).to_be_visible()


def test_a_vector_is_taken_as_it_is_printed_and_a_matrix_is_not(tab):
    page = tab.open("shop", "search")
    for at, pasted in enumerate(
        [
            "[np.float32(0.5), np.float32(-1.0)] ",
            "tensor([[ 0.5000, -1.0000]], device='cuda:0', grad_fn=<DivBackward0>)",
            "[tensor(.5, device='cuda:0'), tensor(-1.)]",
            "[ 0.5\n -1. ]",
            "0.5\n-1\n",
            "(0.5, -1)",
            '{"embedding": [0.5, -1]}',
        ]
    ):
        page.get_by_label("Hits", exact=True).first.fill(str(1 + at % 2))
        tab.search(pasted)
        expect(tab.column(2)).to_have_text(["1.118034", "1.17047"][: 1 + at % 2])
    for pasted, refusal in [
        ("[[1],[0]]", "These are 2 vectors"),
        ("array([[1., 0.],\n       [0., 1.],\n       [1., 1.]])", "These are 3 vectors"),
        ("1,0\n0,1", "These are 2 vectors"),
        ("[0,5 0,25]", "decimal commas"),
    ]:
        tab.search(pasted)
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    page.get_by_label("Field").select_option("terms")
    page.get_by_label("Hits", exact=True).first.fill("2")
    for pasted, score in [("{7: np.float32(2.0)}", "1.0"), ('{"indices": [902], "values": [2]}', "3.0")]:
        tab.search(pasted)
        expect(tab.column(2)).to_have_text([score] * 2)


def test_an_id_is_found_with_spaces_around_it(tab):
    page = tab.open("line", "search")
    for pasted, id in [("7 ", 7), (" like: 8\n", 8), ("np.int64(9)", 9)]:
        tab.search(pasted)
        expect(page.get_by_role("status")).to_contain_text(f"10 true neighbours of point {id}")
    expect(tab.open("shop", "search", like="sku-6 ").get_by_role("alert")).to_contain_text(
        '"sku-6" has no vector'
    )


def test_more_like_this_uses_a_field_that_the_point_has(tab):
    for row, field, params in [(3, "photo", {}), (4, "terms", {"field": "photo"})]:
        page = tab.open("shop", **params)
        expect(tab.column(1)).to_have_count(6)
        page.get_by_role("link", name="More like this").nth(row).click()
        expect(page.get_by_role("status")).to_have_text(f"1 true neighbour of point {row + 1} in {field}")
        expect(tab.column(1)).to_have_text(["2"])
        expect(page.get_by_label("Field")).to_have_value(field)
    expect(page.get_by_text("This point has no vector in photo")).to_be_visible()


def test_a_search_shows_its_steps_and_the_rows_that_each_pass_kept(tab):
    page = tab.open(
        "fruit", "search", like=3, text="fruit", filter='{"must":{"key":"kind","match":{"value":"pear"}}}'
    )
    time = r"[\d.,]+ [µm]?s"
    expect(page.get_by_role("region", name="Where the time went").get_by_role("listitem")).to_have_text(
        [
            re.compile(f"Plan {time}"),
            re.compile(f"Vector search {time}.*To search 120 rowsPass the filter 40.*Best by exact score 40"),
            re.compile(f"Text search {time}Hits 40"),
            re.compile(f"Fusion {time}Hits 10"),
            re.compile(f"Read the hits {time}"),
        ]
    )


def test_each_tab_is_as_it_was_left(tab):
    page = tab.open("line", "search", like=7, field="up", k=2)
    tab.go("Browse")
    tab.button("Next").click()
    expect(tab.column(1)).to_have_text(texts(range(25, 30)))
    tab.go("Search")
    expect(tab.column(1)).to_have_text(["6", "8"])
    expect(page.get_by_label("Search for")).to_have_value("like:7")
    tab.go("Browse")
    expect(tab.column(1)).to_have_text(texts(range(25, 30)))
    tab.add_condition("n", "≥", "9")
    tab.go("Search")
    expect(tab.column(1)).to_have_text(["9", "10"])


def test_a_multivector_is_shown_pasted_and_searched_by(tab, server):
    points = [
        {"id": 1, "vector": [[1, 0], [0, 1]]},
        {"id": 2, "vector": [[2, 0]]},
        {"id": 3, "vector": [[0, 3]] * 7},
    ]
    load(server, "pages", {"dimension": 2, "metric": "dot", "multi": True}, points)
    page = tab.open("pages")
    expect(page.locator(".heading .tag")).to_have_text("multivector · 2-d · dot · f32")
    tab.button("3").click()
    expect(page.get_by_role("dialog")).to_contain_text("7 vectors of 2 values")
    page.get_by_role("dialog").get_by_role("link", name="More like this").click()
    expect(tab.column(2)).to_have_text(["21.0", "0.0"])
    tab.search("array([[4., 0.],\n       [0., 1.]])")
    expect(tab.column(2)).to_have_text(["8.0", "5.0", "3.0"])
    tab.go("Map")
    expect(page.get_by_role("heading", name="cannot be mapped")).to_be_visible()
