"""The status page, in Chromium."""

import os

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from testbed.process import program, wait_until
from testbed.products import ROUTE

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--window-size=1280,1200",
]


class Page:
    def __init__(self, browser, gateway):
        self.browser = browser
        browser.get(f"http://127.0.0.1:{gateway.admin_port}/")

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def wait_for(self, selector, text):
        script = (
            "const node = document.querySelector(arguments[0]); return node?.checkVisibility() ? node.innerText : ''"
        )
        wait_until(lambda: text in self.browser.execute_script(script, selector), f"{text!r} in {selector}")


def start_browser(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(flag)
    return webdriver.Chrome(service=Service(program("chromedriver")), options=options)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with start_browser(tmp_path_factory.mktemp("chromium")) as started:
        yield started


@pytest.fixture
def visit(browser):
    """Fails the test if a script threw, or broke the content security policy."""
    yield lambda gateway: Page(browser, gateway)
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] not in ("network", "recommendation")] == []


def test_it_shows_live_traffic_and_trouble(gateway, visit):
    page = visit(gateway)
    page.wait_for("#health", "Protecting")
    Select(page.find("#period")).select_by_value("total")
    for _ in range(4):
        gateway.get("/products/7")
    gateway.get("/products/7", {"X-Api-Key": "k"})
    page.wait_for(".stage.memory > :last-child strong", "3")
    page.wait_for("#bypasses", "x-api-key")
    page.wait_for(".facts", "100 rows")
    page.wait_for(".facts", "< 0.000001%")
    gateway.stop()
    page.wait_for("#health", "Unreachable")


def test_it_asks_for_the_token_and_acts_with_it(start_gateway, visit):
    gateway = start_gateway(admin={"token": "s3cret"})
    gateway.get("/products/7")
    page = visit(gateway)
    page.wait_for("#login", "Admin token")
    page.find("#token").send_keys("wrong\n")
    page.wait_for("#login", "refused")
    page.find("#token").send_keys("s3cret\n")
    page.wait_for(".route", "Protecting")

    page.find("#url").send_keys("/products/1000\n")
    page.wait_for("#explanation", "The filter lacks the key")
    page.find(".rebuild").click()
    page.wait_for(".result", "Rebuilt and verified: 100 keys")
    page.find(".key").send_keys("7")
    page.find(".purge").click()
    page.wait_for(".result", "Purged on every running replica")
    assert gateway.get("/products/7").detail == "origin"
    page.find(".mode").send_keys("o")
    page.browser.switch_to.alert.accept()
    page.wait_for(".route", "Switched to observe")
    assert gateway.route_status()["mode"] == "observe"


def test_text_stays_text(start_gateway, visit):
    name = "<b>bold</b> & <img src=x>"
    gateway = start_gateway({"name": name})
    page = visit(gateway)
    page.wait_for(".route .name", name)
    assert page.browser.find_elements(By.CSS_SELECTOR, "main b, main img") == []
    assert "default-src 'none'" in gateway.admin("GET", "/").headers.get("Content-Security-Policy")


def test_a_list_has_a_card_without_a_filter_and_joins_have_lines_to_paste(start_gateway, database, visit):
    database.execute("CREATE TABLE reviews (product_id bigint REFERENCES products)")
    page = visit(start_gateway(routes=[ROUTE, {"path": "/products", "depends_on": [{"table": "products"}]}]))
    page.wait_for("#health", "Not storing answers (1 of 2)")
    page.wait_for(".paste:last-child", '"depends_on": [{"table": "reviews", "column": "product_id"}]')
    page.wait_for(".audit", "0 outdated")
    page.wait_for(".route:last-child", "Cached by query")
    assert not {"Keys", "Rebuild"} & set(page.find(".route:last-child").text.split())


def test_it_is_not_green_while_the_origin_is_down(gateway, origin, visit):
    origin.close()
    for key in range(1, 7):
        gateway.get(f"/products/{key}")
    page = visit(gateway)
    page.wait_for("#health.bad", "Requests are failing")
    page.wait_for(".route .problem", "6 of the")
