"""Times the console's map in Chromium: opening it, colouring it, and each frame of a pan and of a zoom.

It makes the collection `console-bench` on a running server without keys, and drops it afterwards. The points
have two dimensions and serve as their own layout, so PaCMAP's time is left out.
"""

import argparse
import json
import shutil
import time
import urllib.request
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, sync_playwright

COLLECTION = "collections/console-bench"
WRITE_POINTS = 20_000
PAINTER_SCRIPT = Path(__file__).parents[1] / "tests/console/painter.js"

# Steers once a frame, and gives the times between frames. The zoom goes to 8 times and back.
FRAMES = """async (plot, [gesture, count]) => {
  const { left, top, width, height } = plot.getBoundingClientRect();
  const at = { clientX: left + width / 2, clientY: top + height / 2 };
  const times = [];
  for (let frame = 0; frame <= count; frame++) {
    times.push(await new Promise(requestAnimationFrame));
    const way = frame < count / 2 ? -1 : 1;
    const turn = { ...at, deltaY: (way * 1800) / count };
    const move = { ...at, clientX: at.clientX + 100 * Math.sin(frame / 10), pointerId: 1 };
    plot.dispatchEvent(
      gesture === "zoom" ? new WheelEvent("wheel", turn) : new PointerEvent("pointermove", move),
    );
  }
  return times.slice(1).map((time, frame) => time - times[frame]);
}"""


def ask(url: str, method: str, route: str = "", body: object = None) -> None:
    data = None if body is None else json.dumps(body).encode()
    urllib.request.urlopen(
        urllib.request.Request(f"{url}/v1/{COLLECTION}{route}", data, method=method)
    ).close()


def load(url: str, count: int) -> list[list[float]]:
    """Twelve clusters, with payloads of about 250 bytes."""
    random = np.random.default_rng(1)
    clusters = random.integers(12, size=count)
    spread = random.normal(size=(12, 2))[clusters] * 8 + random.normal(size=(count, 2)) * 1.5
    xy: list[list[float]] = spread.round(5).tolist()
    for start in range(0, count, WRITE_POINTS):
        points = [
            {
                "id": at,
                "vector": xy[at],
                "payload": {"cluster": f"c{clusters[at]}", "x": xy[at][0], "text": f"{at} " * 30},
            }
            for at in range(start, min(start + WRITE_POINTS, count))
        ]
        ask(url, "PUT", "/points", {"points": points})
    return xy


def measure(browser: Browser, url: str, painter: str, xy: list[list[float]], frames: int) -> None:
    result = {"ids": list(range(len(xy))), "xy": xy, "matches": len(xy)}
    job = json.dumps({"id": "bench", "state": "done", "progress": 1, "result": result})
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.set_default_timeout(300_000)
    page.add_init_script(f"({PAINTER_SCRIPT.read_text()})({painter!r})")
    page.route("**/map", lambda route: route.fulfill(body=job))
    page.goto(f"{url}/ui#/{COLLECTION}/map?limit={len(xy)}&colour=.")
    started = time.perf_counter()
    page.get_by_role("button", name="Draw map").click()
    page.get_by_label("Colour by").wait_for()
    used = page.locator("canvas").first.get_attribute("data-painter")
    print(f"{used}: {len(xy):,} points open in {time.perf_counter() - started:.2f} s")

    for key in ["text", "x", "cluster"]:
        started = time.perf_counter()
        with page.expect_response("**/values") as reply:
            page.get_by_label("Colour by").select_option(key)
        page.get_by_text("Reading the payloads").wait_for(state="detached")
        took, size = time.perf_counter() - started, int(reply.value.headers["content-length"])
        print(f"  colour by {key}: {took:.2f} s, a reply of {size / 1e6:.1f} MB")

    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy_ms() -> float:
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return 1000 * next(float(it["value"]) for it in metrics if it["name"] == "TaskDuration")

    plot = page.locator(".plot")
    plot.hover()
    page.mouse.down()
    for gesture in ["pan", "zoom"]:
        before = busy_ms()
        median, slow = np.percentile(plot.evaluate(FRAMES, [gesture, frames]), [50, 95])
        work = f"{(busy_ms() - before) / frames:.1f} ms of the page's CPU time each"
        print(f"  {gesture}: {median:.1f} ms between frames, 95% within {slow:.1f} ms; {work}")
    page.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:6333")
    parser.add_argument("--points", type=int, default=200_000)
    parser.add_argument("--frames", type=int, default=120)
    parser.add_argument("--painter", choices=["software", "webgl"], action="append")
    parser.add_argument("--headed", action="store_true", help="open a window, so that WebGL uses the GPU")
    args = parser.parse_args()
    ask(args.url, "PUT", body={"dimension": 2, "metric": "l2"})
    try:
        xy = load(args.url, args.points)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), headless=not args.headed
            )
            for painter in args.painter or ["software", "webgl"]:
                measure(browser, args.url, painter, xy, args.frames)
    finally:
        ask(args.url, "DELETE")


if __name__ == "__main__":
    main()
