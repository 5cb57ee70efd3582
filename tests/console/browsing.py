"""A tab of headless Chromium on the console, and the data that the tests look at."""

import contextlib
import json
import random
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote, urlencode

from playwright.sync_api import expect, sync_playwright
from running import ENVIRONMENT, need, wait_for

PATIENCE_MS = 60_000
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]

MARKUP = '<script>window.ran = 1</script><img src=x onerror="window.ran = 1">'
SHELL = "'; touch ran; echo '$(touch ran)`touch ran`\\'"
HOSTILE_NAME = "<img src=x onerror=ran=1> ?#%2F&\"'$(touch ran)é"
HOSTILE_KEY = "<b onclick=ran=1>"
HOSTILE_FIELD = "<i>a/b"
LARGEST = 2**64 - 1


def path(name):
    return f"/v1/collections/{quote(name, safe='')}"


def load(server, name, definition, points):
    server.ask("PUT", path(name), definition)
    server.ask("PUT", f"{path(name)}/points", {"points": points})


def load_samples(server):
    """`fruit` has three clusters. `line` has points at their own ids. The third is made to do harm.

    `shop` has text, prices, and points that lack some of its fields.
    """
    chance = random.Random(1)
    kinds = ["apple"] * 60 + ["pear"] * 40 + ["plum"] * 20
    fruit = [
        {
            "id": at,
            "vector": [chance.gauss(9 * (kind == axis), 1) for axis in ("apple", "pear", "plum", "", "")],
            "payload": {"name": f"fruit {at}", "kind": kind, "size": {"grams": 100 + at}},
        }
        for at, kind in enumerate(kinds)
    ]
    load(server, "fruit", {"dimension": 5, "metric": "l2"}, fruit)

    fields = {"up": {"dimension": 1, "metric": "l2"}, "down": {"dimension": 2, "metric": "dot"}}
    line = [{"id": n, "vectors": {"up": [n], "down": [-n, 0]}, "payload": {"n": n}} for n in range(30)]
    load(server, "line", {"fields": fields}, line)

    ids = [LARGEST, LARGEST - 1, 2**53 + 1, 1, "1", MARKUP, SHELL, "a\u202eb\x1b"]
    hostile = [
        {
            "id": id,
            "vectors": {HOSTILE_FIELD: [at, at % 3]},
            "payload": {HOSTILE_KEY: [MARKUP, SHELL][at % 2], "big": 2**53 + at, "__proto__": 1.0},
        }
        for at, id in enumerate(ids)
    ]
    load(server, HOSTILE_NAME, {"fields": {HOSTILE_FIELD: {"dimension": 2, "metric": "l2"}}}, hostile)

    def item(id, text, price, colour, **vectors):
        return {"id": id, "payload": {"text": text, "price": price, "colour": colour}, **vectors}

    terms = {"terms": {"indices": [7, 902], "values": [0.5, 1.5]}}
    shop = [
        item(1, "red shoes", 9.99, "red", vector=[1, 0]),
        item(2, "red hat", 10.0, "red", vector=[0, 1], vectors={"photo": [1, 1, 1]}, sparse=terms),
        item(3, "blue shoes", 10, "blue", vector=[0.9, 0.1]),
        item(4, "blue hat", 0.5, "blue", vectors={"photo": [1, 1, 2]}),
        item(5, "green scarf", 0.25, "green", sparse=terms),
        item("sku-6", "red scarf from 2024", 99, "red"),
    ]
    photo = {"photo": {"dimension": 3, "metric": "dot"}}
    load(server, "shop", {"dimension": 2, "metric": "l2", "fields": photo, "sparse": {"terms": {}}}, shop)


@contextlib.contextmanager
def chromium():
    found = need(shutil.which("chromium"), "chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=[*QUIET, "--enable-unsafe-swiftshader"])


def texts(values):
    return [str(value) for value in values]


@contextlib.contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


class Tab:
    """Notes every error of the page, every breach of its policy, and every address that it asks for."""

    def __init__(self, browser, url, **options):
        self.url, self.errors, self.requests = url, [], []
        self.context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.page = page = self.context.new_page()
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requests.append(request))

    def open(self, collection=None, view="browse", **params):
        place = f"collections/{quote(collection, safe='')}/{view}?{urlencode(params)}" if collection else ""
        self.page.goto(f"{self.url}/ui#/{place}")
        return self.page

    def use_painter(self, painter):
        self.page.add_init_script(f"({Path(__file__).with_name('painter.js').read_text()})({painter!r})")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def go(self, tab):
        """To one of a collection's tabs."""
        link = self.page.get_by_role("link", name=tab, exact=True)
        link.click()
        expect(link).to_have_attribute("aria-current", "page")

    def search(self, query):
        self.page.get_by_label("Search for").fill(query)
        self.button("Search").click()

    def add_condition(self, key, test, value):
        self.button("Add condition").click()
        self.page.get_by_label("Payload key").fill(key)
        self.page.get_by_label("Test").select_option(test)
        self.page.get_by_label("Value", exact=True).fill(value)
        self.button("Add").click()
        expect(self.page.get_by_label("Payload key")).to_be_hidden()

    def sign_in(self, key):
        self.page.get_by_label("API key or token").fill(key)
        self.page.keyboard.press("Enter")

    def column(self, number):
        return self.page.locator(f"tbody td:nth-child({number})")

    def copy(self, button):
        self.page.evaluate("navigator.clipboard.write([new ClipboardItem({'text/plain': '-'})])")
        button.click()
        return wait_for("the copy", lambda: self.page.evaluate("navigator.clipboard.readText()").lstrip("-"))

    def forgive(self, *statuses):
        """The browser logs each refused request as an error."""
        self.errors[:] = [it for it in self.errors if not any(f"status of {s}" in it for s in statuses)]

    def check(self):
        assert self.errors == []
        assert self.page.evaluate("window.ran") is None
        assert [it.url for it in self.requests if not it.url.startswith(f"{self.url}/")] == []


def in_shell(command, folder, **variables):
    """The last reply to a copied command, which must leave no file behind."""
    need(shutil.which("curl"), "curl")
    before = set(folder.iterdir())
    environment = ENVIRONMENT | {"no_proxy": "127.0.0.1"} | variables
    done = subprocess.run(
        ["sh"], input=command, cwd=folder, env=environment, capture_output=True, text=True, check=True
    )
    assert set(folder.iterdir()) == before
    return json.loads(done.stdout.rstrip("\n").rpartition("\n")[2])
