"""The map, judged by the pixels on the screen."""

import io
import json
import re

import numpy as np
import pytest
from browsing import HOSTILE_KEY, HOSTILE_NAME, LARGEST, MARKUP, SHELL, in_shell, load, path
from PIL import Image
from playwright.sync_api import expect
from running import wait_for


def legend(page):
    return page.get_by_role("list", name="Legend").get_by_role("button")


def places(page, row):
    """Where the plot has the colour of a row of the legend, as `x, y` in the window."""
    swatch = legend(page).nth(row).locator(".swatch").evaluate("it => it.style.background")
    colour = np.array(re.findall(r"\d+", swatch), int)
    box = page.locator(".plot").bounding_box()
    pixels = np.array(Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB"), int)
    return np.argwhere(np.abs(pixels - colour).max(axis=2) < 42)[:, ::-1] + [box["x"], box["y"]]


def lit_pixels(page):
    """Of the canvas that holds the marks."""
    script = "it => it.getContext('2d').getImageData(0, 0, it.width, it.height).data.filter(Boolean).length"
    return page.locator("canvas").last.evaluate(script)


@pytest.mark.parametrize("painter", ["webgl", "software"])
def test_the_map_is_coloured_hovered_clicked_panned_and_zoomed(tab, server, painter):
    tab.use_painter(painter)
    page = tab.open("fruit", "map")
    expect(legend(page)).to_have_text(["apple60", "pear40", "plum20"])
    expect(page.locator("canvas").first).to_have_attribute("data-painter", painter)
    wait_for("the points", lambda: len(places(page, 2)) > 20)

    for kind, found in [(kind, places(page, row)) for row, kind in enumerate(["apple", "pear", "plum"])]:
        page.mouse.move(*found[len(found) // 2].tolist())
        expect(page.get_by_role("tooltip")).to_contain_text(re.compile(rf"(\d+)namefruit \1kind{kind}"))
    id = int(page.get_by_role("tooltip").locator(".mono").text_content())
    ring = lit_pixels(page)
    assert ring > 0
    page.mouse.click(*found[len(found) // 2].tolist())
    hits = json.loads(server.ask("POST", f"{path('fruit')}/search", {"like": {"ids": [id]}, "k": 15}))["hits"]
    expect(page.locator(".neighbours .choices li")).to_contain_text([f"fruit {hit['id']} ·" for hit in hits])
    tab.button("Zoom to them").click()
    wait_for("the neighbours' marks", lambda: lit_pixels(page) > 8 * ring)
    tab.button("Clear").click()
    tab.button("Fit the whole map").click()
    wait_for("the marks to go", lambda: lit_pixels(page) == 0)

    def settles_at(middle):
        wait_for("the camera", lambda: np.allclose(places(page, 2).mean(axis=0), middle, atol=4))

    box = page.locator(".plot").bounding_box()
    middle, centre = found.mean(axis=0), np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
    page.mouse.move(*middle.tolist())
    page.mouse.down()
    page.mouse.move(*centre.tolist())
    page.mouse.up()
    settles_at(centre)
    page.mouse.move(*np.add(centre, [100, 0]).tolist())
    page.mouse.wheel(0, -300)
    settles_at(centre - [100, 0])

    legend(page).first.click()
    wait_for("the other kinds to fade", lambda: len(places(page, 2)) == 0)


def test_the_map_outlives_a_lost_webgl_context(tab):
    tab.use_painter("webgl")
    page = tab.open("fruit", "map")
    expect(legend(page)).to_have_count(3)
    canvas = page.locator("canvas").first
    canvas.evaluate("it => it.getContext('webgl2').getExtension('WEBGL_lose_context').loseContext()")
    expect(canvas).to_have_attribute("data-painter", "software")
    wait_for("the points", lambda: len(places(page, 0)) > 20)


def test_numbers_get_a_ramp_and_rare_strings_share_a_colour(tab, server):
    page = tab.open("fruit", "map", filter='{"must_not":{"key":"kind","match":{"value":"plum"}}}')
    page.get_by_label("Colour by").select_option("size.grams")
    expect(page.locator(".ticks > span")).to_have_text(["least100", "median149", "greatest199"])
    page.get_by_label("Colour by").select_option("name")
    expect(legend(page).nth(12)).to_have_text("other values88")
    page.get_by_label("Colour by").select_option(label="Another key…")
    page.get_by_label("Payload key").fill("absent")
    page.keyboard.press("Enter")
    expect(legend(page)).to_have_text(["no value100"])

    page.get_by_role("link", name="Browse").click()
    expect(tab.column(1)).to_have_count(25)
    server.ask("POST", f"{path('fruit')}/points/payload", {"ids": [119], "set": {"ripe": True}})
    page.get_by_role("link", name="Map").click()
    expect(page.get_by_text("has changed since this map was drawn")).to_be_visible()
    assert sum(request.url.endswith("/map") for request in tab.requests) == 1


def test_the_keyboard_explores_a_map_of_hostile_points(tab, tmp_path):
    page = tab.open(HOSTILE_NAME, "map", colour=HOSTILE_KEY)
    expect(legend(page)).to_have_text([f"{SHELL}4", f"{MARKUP}4"])
    page.get_by_label("Colour by").select_option("big")
    expect(legend(page)).to_have_text([f"{2**53 + at}1" for at in range(8)])

    tab.button("Draw map").focus()
    for key in ["Tab", "-", "-", "ArrowLeft", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("tooltip")).to_contain_text(HOSTILE_KEY)
    expect(page.locator(".neighbours .choices li")).to_have_count(7)
    neighbours = page.get_by_role("region", name="Neighbours")
    expect(neighbours).to_contain_text(MARKUP)
    expect(neighbours).not_to_contain_text("not on the map")
    assert page.locator("main").locator("script, img, [onclick], [onerror]").count() == 0
    page.keyboard.press("Escape")
    expect(page.locator(".neighbours .choices li")).to_have_count(0)

    tab.open(HOSTILE_NAME, "map", filter=json.dumps({"must": {"has_id": [LARGEST]}}))
    expect(page.locator(".explorer footer")).to_contain_text("1 point")
    page.locator(".plot").click()
    expect(neighbours.get_by_role("heading")).to_have_text(f"Neighbours of {LARGEST}")
    assert in_shell(tab.copy(neighbours.get_by_text("Copy as curl")), tmp_path)["hits"] == []
    tab.open(HOSTILE_NAME, "map", filter='{"must":{"has_id":[]}}')
    expect(page.get_by_role("heading", name="There is nothing to map")).to_be_visible()


def test_a_large_map_waits_to_be_asked_for_and_can_be_cancelled_or_sampled(tab, server, tmp_path):
    vectors = np.random.default_rng(1).normal(size=(20_001, 2)).round(3).tolist()
    points = [{"id": 10**15 + at, "vector": vector} for at, vector in enumerate(vectors)]
    load(server, "large", {"dimension": 2, "metric": "l2"}, points)
    page = tab.open("large", "map")
    tab.button("Draw it").click()
    tab.button("Cancel").click()
    expect(page.get_by_role("heading", name="The map was cancelled")).to_be_visible()

    def states():
        jobs = json.loads(server.ask("GET", "/v1/jobs"))["jobs"]
        return [job["state"] for job in jobs if job["collection"] == "large"]

    wait_for("the server to cancel it", lambda: states() == ["cancelled"])

    page.get_by_label("Points at most").fill("30")
    tab.button("Draw map").click()
    expect(page.locator(".explorer footer")).to_contain_text("30 of 20,001 points")
    page.locator(".plot").press("Enter")
    expect(page.locator(".neighbours .choices li").first).to_contain_text("not on the map")

    # This request is longer than a shell may pass as one argument.
    tab.open("large", filter=json.dumps({"must": {"has_id": [point["id"] for point in points[5:9000]]}}))
    expect(page.get_by_role("status")).to_contain_text("8,995 of 20,001")
    assert in_shell(tab.copy(tab.button("Copy as curl")), tmp_path)["points"][0]["id"] == 10**15 + 5


def test_two_fingers_zoom_the_map(tab):
    page = tab.open("fruit", "map")
    expect(legend(page)).to_have_count(3)
    wait_for("the points", lambda: len(places(page, 2)) > 20)
    box = page.locator(".plot").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    expected = (places(page, 2).mean(axis=0) + np.array([x, y])) / 2
    tools = tab.context.new_cdp_session(page)
    for kind, gap in [("touchStart", 200), ("touchMove", 150), ("touchMove", 100), ("touchEnd", None)]:
        fingers = [{"id": 0, "x": x, "y": y}, {"id": 1, "x": x + gap, "y": y}] if gap else []
        tools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    wait_for("the zoom", lambda: np.allclose(places(page, 2).mean(axis=0), expected, atol=4))
    expect(page.locator(".neighbours .choices li")).to_have_count(0)


def maps_started(tab):
    return sum(request.url.endswith("/map") for request in tab.requests)


def test_a_map_keeps_its_options_its_colours_and_its_job_behind_other_views(tab):
    page = tab.open("fruit", "map", limit=50, seed=3)
    page.get_by_label("Colour by").select_option("size.grams")
    expect(page.locator(".ticks")).to_be_visible()
    tab.go("Browse")
    expect(tab.open("line", "map").locator(".explorer footer")).to_contain_text("30 points")
    tab.open("fruit", "search", like=1)
    expect(tab.column(1)).to_have_count(10)
    tab.go("Map")
    expect(page.locator(".explorer footer")).to_contain_text("50 of 120 points")
    expect(page.get_by_label("Colour by")).to_have_value("size.grams")
    expect(page.locator(".outdated")).to_have_count(0)
    assert maps_started(tab) == 2

    # The page does not hear that this job has ended, and then hears nothing at all.
    page.route("**/v1/jobs/*", lambda it: it.abort("aborted"))
    page.get_by_label("Seed").fill("4")
    tab.button("Draw map").click()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    tab.go("Browse")
    tab.go("Map")
    expect(page.get_by_role("heading", name="Drawing the map")).to_be_visible()
    page.unroute("**/v1/jobs/*")
    expect(page.locator(".explorer footer")).to_contain_text("50 of 120 points")
    assert (maps_started(tab), {request.method for request in tab.requests}) == (3, {"GET", "POST"})


def test_a_map_is_drawn_again_once_its_collection_is_replaced_or_the_cause_of_a_failure_is_gone(tab, server):
    def make(first_id):
        points = [{"id": first_id + n, "vector": [n], "payload": {"n": n}} for n in range(2)]
        load(server, "again", {"dimension": 1, "metric": "l2"}, points)

    def come_back():
        tab.go("Browse")
        tab.go("Map")

    make(0)
    page = tab.open("again", "map")
    expect(page.get_by_label("Colour by")).to_be_visible()
    server.ask("DELETE", path("again"))
    make(100)
    come_back()
    for key in ["-", "-", "-", "-", "Enter"]:
        page.locator(".plot").press(key)
    expect(page.locator(".neighbours .choices li")).to_have_text([re.compile("^10[01][01]1.00$")])

    page.route("**/v1/jobs", lambda it: it.fulfill(json={"jobs": []}), times=1)
    come_back()
    expect(page.locator(".outdated")).to_contain_text("may have changed")

    tab.open("again", "map", filter='{"must":{"key":"n","match":{"value":7}}}')
    expect(page.get_by_text("No point that passes the filter")).to_be_visible()
    server.ask("POST", f"{path('again')}/points/payload", {"ids": [100], "set": {"n": 7}})
    come_back()
    expect(page.locator(".explorer footer")).to_contain_text("1 point")

    forgotten = {"error": {"code": "job_not_found", "message": "there is no job"}}
    page.route("**/v1/jobs/*", lambda it: it.fulfill(status=404, json=forgotten), times=1)
    tab.button("Draw map").click()
    expect(page.get_by_role("alert")).to_contain_text("there is no job")
    come_back()
    expect(page.locator(".explorer footer")).to_contain_text("1 point")
    tab.forgive(404)


def test_neighbours_show_their_ids_and_scores_that_differ(tab, server):
    points = [{"id": n, "vector": [1, n * n / 500], "payload": {"lang": "fr"}} for n in range(1, 5)]
    load(server, "close", {"dimension": 2, "metric": "cosine"}, points)
    page = tab.open("close", "map")
    page.locator(".plot").press("Enter")
    expect(page.locator(".neighbours .choices li")).to_have_count(3)
    ids, scores = (
        page.locator(f".neighbours .choices li .{part}").all_text_contents() for part in ("id", "number")
    )
    assert len(set(ids) & set("1234")) == len(set(scores)) == 3 and max(map(float, scores)) < 1
