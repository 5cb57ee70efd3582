"""The overview, browsing and searching, as a user meets them."""

import json
import re

import numpy as np
import pytest
from browsing import (
    HOSTILE_FIELD,
    HOSTILE_KEY,
    HOSTILE_NAME,
    LARGEST,
    MARKUP,
    SHELL,
    frozen,
    in_shell,
    load,
    path,
    texts,
)
from playwright.sync_api import Error, expect
from running import READER, WRITER, binary, empty_server, passes, serving, wait_for
from tenants import grant, token


def test_the_overview_shows_collections_and_follows_the_devices(tab, server):
    page = tab.open()
    expect(page.get_by_role("row", name="fruit")).to_contain_text(re.compile("120.*5-d · l2.*cpu.*120 rows"))
    expect(page.get_by_role("row", name="line")).to_contain_text(re.compile("down2-d · dot.*up1-d · l2"))
    expect(page.get_by_role("group", name="Memory")).to_contain_text(
        re.compile(r"[\d.]+ .?i?B of [\d.]+ .iB")
    )

    def is_live():
        server.ask("POST", f"{path('fruit')}/search", {"like": {"ids": [1]}})
        return re.search(
            r"Queries/s[\d.]*[1-9].*latency[\d.]+ .?s 99% within", page.locator(".device").text_content()
        )

    wait_for("a rate and a latency", is_live)


def test_the_overview_shows_what_only_a_card_or_a_fault_brings_about(tab, server):
    devices = json.loads(server.ask("GET", "/v1/devices"))
    devices["devices"][0]["lost"] = "its worker panicked"
    devices["rejected"] = [{"id": "cuda:1", "reason": MARKUP}]
    fruit = json.loads(server.ask("GET", path("fruit")))
    split = {
        "field": "",
        "device": "cuda:0",
        "tier": "split",
        "rows": 9,
        "device_bytes": 2**30,
        "host_bytes": 2**32,
    }
    collections = [fruit | {"name": f"c{at}", "placement": [split]} for at in range(250)]
    collections[-1]["error"] = {"code": "damaged", "message": "a checksum is wrong"}
    tab.page.route("**/v1/devices", lambda it: it.fulfill(json=devices))
    tab.page.route("**/v1/collections", lambda it: it.fulfill(json={"collections": collections}))
    page = tab.open()
    expect(page.get_by_role("article", name="cpu")).to_contain_text("its worker panicked")
    page.get_by_text("1 device not used").click()
    expect(page.get_by_text(MARKUP)).to_be_visible()
    expect(tab.column(5)).to_have_count(200)
    expect(tab.column(5).first).to_contain_text(
        "vectors on the host9 rows, 1 GiB on the device, 4 GiB on the host"
    )
    page.get_by_label("Find by name").fill("249")
    expect(tab.column(5)).to_have_text(["a checksum is wrong"])


def test_points_are_paged_filtered_and_opened(tab, tmp_path):
    page = tab.open()
    page.get_by_role("link", name="fruit").click()
    expect(tab.column(1)).to_have_text(texts(range(25)))
    tab.button("Next").click()
    expect(tab.column(1)).to_have_text(texts(range(25, 50)))
    tab.button("Previous").click()
    expect(tab.column(1).first).to_have_text("0")

    tab.add_condition("kind", "is not", "pear")
    tab.add_condition("size.grams", "≥", "158")
    expect(page.get_by_role("status")).to_contain_text("22 of 120 points")
    page.reload()
    expect(tab.column(1)).to_have_text(texts([58, 59, *range(100, 120)]))
    reply = in_shell(tab.copy(tab.button("Copy as curl")), tmp_path)
    assert [point["id"] for point in reply["points"]] == [58, 59, *range(100, 120)]
    tab.button('Remove kind is not "pear"').click()
    expect(page.get_by_role("status")).to_contain_text("62 of 120 points")

    tab.button("58").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile('"grams": 158.*5 values', re.DOTALL))


def test_searches_take_a_pasted_vector_or_a_point_in_any_field(tab):
    page = tab.open("line", "search")
    page.get_by_label("Field").select_option("up")
    page.get_by_label("Hits").fill("3")
    tab.search("array([7.25e0], dtype=float32)")
    expect(tab.column(1)).to_have_text(["7", "8", "6"])
    expect(tab.column(2)).to_have_text(["0.25", "0.75", "1.25"])

    page.get_by_role("link", name="More like this").nth(1).click()
    expect(tab.column(1)).to_have_text(texts([7, 9, 6, 10, 5, 11, 4, 12, 3, 13]))
    page.get_by_label("Field").select_option("down")
    tab.add_condition("n", "≤", "2")
    expect(tab.column(2)).to_have_text(["16.0", "8.0", "0.0"])
    expect(page.get_by_role("columnheader", name="Similarity")).to_be_visible()


def test_bad_input_is_explained_in_place(tab):
    for view, params, message in [
        ("search", {"vector": "[1, 2]"}, "2 values.*dimension_mismatch"),
        ("search", {"vector": "1 nan 3"}, "Value 2 .* nan"),
        ("search", {"vector": "[1, ..., 3]"}, "cut short"),
        ("search", {"like": "999"}, "999.*point_not_found"),
        ("browse", {"filter": "{"}, "not valid JSON"),
        ("browse", {"filter": '{"must":[null,{"key":1}],"mast":1}'}, "invalid_filter"),
        ("map", {"filter": "[]"}, "is a JSON object"),
        ("map", {"filter": '{"mast":1}'}, "mast.*invalid_filter"),
    ]:
        # The facets, which come later on the page, may report the same filter.
        alert = tab.open("fruit", view, **params).get_by_role("alert").first
        expect(alert).to_contain_text(re.compile(message))
    expect(tab.open("absent").get_by_role("alert")).to_contain_text("collection_not_found")
    for address in ["%zz", "..", "a/b"]:
        tab.page.goto(f"{tab.url}/ui/#/collections/{address}")
        expect(tab.page.get_by_role("heading")).to_have_text("There is no such page")
    tab.forgive(400, 404)


def test_hostile_text_stays_text_on_the_page_and_in_the_shell(tab, tmp_path):
    page = tab.open()
    expect(page.get_by_role("row", name=HOSTILE_NAME)).to_contain_text(HOSTILE_FIELD)
    page.get_by_role("link", name=HOSTILE_NAME).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE_NAME)
    expect(page.get_by_role("columnheader")).to_contain_text([HOSTILE_KEY, "big", "__proto__"])
    ids = [1, 2**53 + 1, LARGEST - 1, LARGEST, SHELL, "1", MARKUP, "a\u202eb\x1b"]
    expect(tab.column(1)).to_have_text([json.dumps(id) for id in ids])
    expect(tab.column(2).nth(1)).to_have_text(MARKUP)
    expect(tab.column(4).first).to_have_text("1.0")

    tab.button(json.dumps(SHELL)).click()
    expect(page.get_by_role("dialog")).to_contain_text(json.dumps(MARKUP))
    assert page.locator("main, dialog").locator("script, img, [onclick], [onerror]").count() == 0
    page.get_by_role("dialog").get_by_role("link", name="More like this").click()
    expect(page.get_by_role("status")).to_contain_text(f"7 true neighbours of point {json.dumps(SHELL)}")
    tab.add_condition(HOSTILE_KEY, "is", SHELL)
    hits = in_shell(tab.copy(tab.button("Copy as curl")), tmp_path)["hits"]
    assert [hit["id"] for hit in hits] == ["a\u202eb\x1b", MARKUP, 1, LARGEST - 1]


def test_the_policy_would_stop_markup_that_got_through(tab):
    with pytest.raises(Error, match="TrustedHTML"):
        tab.open().evaluate("markup => { document.body.innerHTML = markup }", MARKUP)
    wait_for("the report", lambda: tab.page.title() and tab.errors)
    assert "TrustedHTML" in tab.errors.pop()


def test_integers_past_2_to_the_53_keep_every_digit_both_ways(tab):
    page = tab.open(HOSTILE_NAME)
    tab.add_condition("big", "is", str(2**53 + 1))
    expect(tab.column(1)).to_have_text([str(LARGEST - 1)])
    expect(tab.column(3)).to_have_text([str(2**53 + 1)])

    tab.button("Edit as JSON").click()
    page.get_by_label("Filter as JSON").fill(json.dumps({"must": {"has_id": [LARGEST, 2**53 + 1]}}))
    tab.button("Apply").click()
    expect(tab.column(1)).to_have_text(texts([2**53 + 1, LARGEST]))
    page.get_by_role("link", name="More like this").first.click()
    expect(tab.column(1)).to_have_text([str(LARGEST)])

    for typed, nearest in [("1", '"1"'), ('"1"', "1")]:
        tab.open(HOSTILE_NAME, "search", like=typed, filter='{"must":{"has_id":[1,"1"]}}')
        expect(tab.column(1)).to_have_text([nearest])


def test_the_keyboard_reaches_a_point_and_its_neighbours(tab):
    page = tab.open()

    def press(control):
        expect(control).to_be_visible()
        for _ in range(40):
            page.keyboard.press("Tab")
            if control.evaluate("it => it === document.activeElement"):
                return page.keyboard.press("Enter")
        return pytest.fail(f"Tab never reached {control}")

    press(page.get_by_role("link", name="fruit"))
    press(tab.button("Next"))
    expect(tab.button("25")).to_be_visible()
    expect(tab.button("Next")).to_be_focused()
    press(tab.button("25"))
    expect(page.get_by_role("dialog")).to_contain_text("fruit 25")
    page.keyboard.press("Escape")
    expect(tab.button("25")).to_be_focused()
    press(page.get_by_role("link", name="More like this").first)
    expect(page.get_by_role("status")).to_contain_text("10 true neighbours of point 25")


def test_the_theme_follows_the_system_until_it_is_chosen(tab):
    body = tab.open().locator("body")
    light, dark = "rgb(245, 246, 248)", "rgb(14, 17, 22)"
    expect(body).to_have_css("background-color", light)
    tab.page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    tab.button("Light").click()
    tab.page.reload()
    expect(body).to_have_css("background-color", light)


def test_an_empty_server_shows_commands_that_load_it(tab, tmp_path):
    with empty_server(tmp_path) as server:
        tab.url = server.url
        page = tab.open()
        expect(page.get_by_role("heading", name="Load your first vectors")).to_be_visible()
        assert in_shell(tab.copy(tab.button("Copy").last), tmp_path)["written"] == 2
        expect(page.get_by_role("row", name="docs")).to_contain_text("2 rows")

        server.ask("PUT", path("new"), {"fields": {"a": {"dimension": 2, "metric": "dot"}}})
        page.get_by_role("link", name="new").click()
        expect(page.get_by_role("heading", name="no points yet")).to_be_visible()
        write, load = (tab.copy(page.locator(".snippet button").nth(at)) for at in (1, 0))
        assert in_shell(write, tmp_path)["written"] == 1
        np.save(tmp_path / "vectors.npy", np.eye(5, 2, dtype="f4"))
        passes("sh", "-c", f'truenear() {{ "$0" "$@"; }}; {load}', binary(), cwd=tmp_path)
        tab.open()
        expect(page.get_by_role("row", name="new")).to_contain_text("6 rows")
        assert tab.errors == []
    expect(page.get_by_role("alert").first).to_contain_text("The server does not answer")
    tab.page.goto("about:blank")
    tab.errors.clear()


def test_a_key_is_asked_for_kept_and_never_copied(tab, tmp_path):
    with serving(tmp_path) as server:
        tab.url = server.url
        page = tab.open("docs")
        for key, refusal in [("clé", "printable ASCII"), ("wrong", "did not accept"), (READER, None)]:
            tab.sign_in(key)
            if refusal:
                expect(page.get_by_role("alert")).to_contain_text(refusal)
        expect(tab.column(1)).to_have_count(10)
        page.reload()
        expect(tab.column(1)).to_have_count(10)

        tab.button("Requests").click()
        command = tab.copy(page.locator(".snippet", has_text='"limit":25').get_by_role("button"))
        assert READER not in command + page.content() + page.url
        assert len(in_shell(command, tmp_path, TRUENEAR_API_KEY=READER)["points"]) == 10
        page.keyboard.press("Escape")
        tab.button("Sign out").click()
        expect(page.get_by_label("API key")).to_be_focused()
    tab.forgive(401)


def test_the_console_works_under_a_prefix_and_without_the_clipboard_api(tab, server):
    """As behind a proxy, over plain HTTP."""
    tab.url = f"{server.url}/db"
    tab.page.route("**/db/**", lambda it: it.continue_(url=it.request.url.replace("/db/", "/", 1)))
    tab.page.add_init_script("navigator.clipboard.writeText = undefined")
    tab.open("fruit")
    assert tab.copy(tab.button("Copy as curl")).startswith(
        f"curl {tab.url}/v1/collections/fruit/points/scroll"
    )
    expect(tab.column(1)).to_have_count(25)
    tab.requests.clear()


def test_a_condition_finds_the_points_that_show_its_value(tab):
    for key, test, value, chip, ids in [
        ("price", "is", "9.99", "price is 9.99", [1]),
        ("price", "is", "10.0", "price is 10.0", [2, 3]),
        ("price ", "is", " 10 ", "price is 10", [2, 3]),
        ("price", "is not", "1e1", "price is not 1e1", [1, 4, 5, '"sku-6"']),
        ("price", "≤", ".5", "price ≤ 0.5", [4, 5]),
        ("price", "≥", "+11.", "price ≥ 11", ['"sku-6"']),
        (" colour", "is", "green\u00a0", 'colour is "green"', [5]),
    ]:
        page = tab.open("shop")
        expect(tab.column(1)).to_have_count(6)
        tab.add_condition(key, test, value)
        expect(page.locator(".chip bdi")).to_have_text([chip])
        expect(tab.column(1)).to_have_text(texts(ids))
    tab.button("Add condition").click()
    page.get_by_label("Payload key").fill("price")
    page.get_by_label("Test").select_option("≤")
    page.get_by_label("Value", exact=True).fill("9,99")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("needs a number such as 9.99")


def test_facets_count_within_the_filter_and_choose_values(tab):
    page = tab.open("fruit")
    tab.add_condition("size.grams", "≥", "150")
    kinds = page.get_by_role("list", name="Values of kind").get_by_role("button")
    expect(kinds).to_have_text(["pear40", "plum20", "apple10"])
    for kind, total, chip in [
        ("plum", 20, '"plum"'),
        ("apple", 30, '"plum" or "apple"'),
        ("plum", 10, '"apple"'),
    ]:
        kinds.filter(has_text=kind).click()
        expect(page.get_by_role("status")).to_contain_text(f"{total} of 120")
        expect(page.locator(".chip bdi").last).to_have_text(f"kind is {chip}")
    expect(kinds).to_have_text(["pear40", "plum20", "apple10"])
    expect(kinds.last).to_have_attribute("aria-pressed", "true")

    page.get_by_label("Another facet").fill("name ")
    page.keyboard.press("Enter")
    names = page.get_by_role("list", name="Values of name").get_by_role("button")
    expect(names).to_have_count(8)
    tab.button("More values").click()
    expect(names).to_have_text([f"fruit {id}1" for id in range(50, 60)])


def test_a_point_shows_each_kind_of_vector(tab):
    page = tab.open("shop")
    for id, shown in [
        ("2", "Vector.*2 values.*Vector photo.*3 values.*Sparse vector terms.*902: 1.57: 0.52 terms"),
        ('"sku-6"', "This point has no vector"),
    ]:
        tab.button(id).click()
        expect(page.get_by_role("dialog")).to_contain_text(re.compile(shown))
        page.keyboard.press("Escape")


def test_a_new_view_starts_at_its_top_and_going_back_returns_to_the_place(tab):
    tab.page.set_viewport_size({"width": 400, "height": 300})
    page = tab.open()
    for link, arrival in [
        (page.get_by_role("link", name="fruit"), "120 points"),
        (page.get_by_role("link", name="More like this").last, "true neighbours"),
    ]:
        link.scroll_into_view_if_needed()
        height = page.evaluate("scrollY")
        link.click()
        expect(page.get_by_role("status")).to_contain_text(arrival)
        assert (height > 200, page.evaluate("scrollY")) == (True, 0)
    page.go_back()
    expect(page.get_by_role("status")).to_contain_text("120 points")
    assert page.evaluate("scrollY") == pytest.approx(height, abs=40)


def test_a_frozen_server_is_noticed_in_every_view(tab, server):
    page = tab.open()
    rate, lamp = page.get_by_role("group", name="Queries/s").locator("strong"), page.locator(".lamp")
    expect(rate).not_to_have_text("\N{EN DASH}")
    green = lamp.evaluate("it => getComputedStyle(it).backgroundColor")
    with frozen(server.process):
        expect(page.get_by_role("alert")).to_contain_text(["does not answer"] * 2)
        expect(rate).to_have_text("\N{EN DASH}")
        expect(lamp).not_to_have_css("background-color", green)
        page.get_by_role("link", name="fruit").click()
        expect(page.get_by_role("heading", name="could not be loaded")).to_be_visible()
    tab.button("Try again").click()
    expect(tab.column(1)).to_have_count(25)


def test_words_fit_their_counts_and_causes(tab, server):
    load(server, "single", {"dimension": 1, "metric": "l2"}, [{"id": 1, "vector": [1]}])
    unit = tab.open().get_by_role("row", name="single").locator("td").nth(1)
    expect(unit).to_have_attribute("data-unit", "point")
    cursor = json.loads(server.ask("POST", f"{path('line')}/points/scroll", {"limit": 25}))["cursor"]
    expect(tab.open("single", cursor=cursor).locator(".none")).to_have_text(
        "No point comes after the page before."
    )
    page = tab.open("line", "search")
    for field, hint in [("up", "A vector of 1 number or"), ("down", "A vector of 2 numbers or")]:
        page.get_by_label("Field").select_option(field)
        expect(page.get_by_label("Search for")).to_have_attribute("placeholder", re.compile(hint))


def test_a_tenant_signs_in_and_sees_only_its_own_and_commands_name_the_key(tab, tmp_path):
    def tenant(name, **claims):
        return token({"sub": name, "access": [grant("docs", "r", tenant=name)], **claims})

    with serving(tmp_path) as server:
        points = [{"id": 20 + n, "vector": [n, 0], "payload": {"tenant": "ab"[n // 3]}} for n in range(5)]
        server.ask("PUT", f"{path('docs')}/points", {"points": points})
        server.ask("PUT", path("empty"), {"dimension": 2, "metric": "l2"})
        tab.url = server.url
        page = tab.open()
        tab.sign_in(tenant("a", exp=10**9))
        expect(page.get_by_role("alert")).to_contain_text(re.compile("did not accept.*expired"))
        tab.sign_in(f"Bearer {tenant('a')} ")
        expect(page.get_by_role("note")).to_have_text(
            'Signed in as a. You see only docs where tenant is "a".'
        )
        expect(page.get_by_role("region", name="Collections")).to_contain_text("1 collection, 3 points")
        expect(page.get_by_text(re.compile("Devices|Cluster|0 B"))).to_have_count(0)
        tab.open("docs", "search", like=20)
        expect(tab.column(1)).to_have_text(["21", "22"])
        expect(page.get_by_role("region", name="Where the time went")).to_contain_text("To search 3 rows")
        tab.go("Map")
        expect(page.locator(".explorer footer")).to_contain_text("3 points")

        # Another tenant signs in without the page being loaded again, as after a token has ended.
        page.route("**/v1/collections/docs", lambda it: it.fulfill(status=401), times=1)
        tab.button("Draw map").click()
        tab.sign_in(tenant("b"))
        expect(page.locator(".explorer footer")).to_contain_text("2 points")

        tab.button("Sign out").click()
        tab.sign_in(WRITER)
        command = tab.copy(tab.open("empty").locator(".snippet button").first)
        np.save(tmp_path / "vectors.npy", np.eye(5, 2, dtype="f4"))
        script = f'TRUENEAR_API_KEY={WRITER}; truenear() {{ "$0" "$@"; }}; {command}'
        passes("sh", "-c", script, binary(), cwd=tmp_path)
        page.goto("about:blank")
    tab.forgive(401)
