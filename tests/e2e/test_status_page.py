"""The status page, in Chromium."""

import os

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from testbed import Reply
from testbed.process import free_port, program, wait_until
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

    def confirm(self, selector, keys=Keys.ENTER):
        """Uses a control by keyboard, and agrees to its question."""
        self.find(selector).send_keys(keys)
        self.browser.switch_to.alert.accept()

    def explain(self, text):
        self.find("#url").clear()
        self.find("#url").send_keys(text + "\n")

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
    page.wait_for(".route .result", "Rebuilt and verified: 100 keys")
    page.find(".key").send_keys("7")
    page.find(".purge button").click()
    page.wait_for(".route .result", "Purged 7 on every replica")
    assert gateway.get("/products/7").detail == "origin"
    page.confirm(".modes [value=observe]")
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


def test_explain_agrees_with_what_curl_got(gateway, visit):
    for _ in range(2):
        gateway.get("/products/42", {"Host": f"127.0.0.1:{gateway.port}", "Accept": "*/*", "User-Agent": "curl/8"})
    page = visit(gateway)
    page.wait_for("#health", "Protecting")
    page.explain("/products/42")
    page.wait_for("#explanation", "Stage\nmemory\nStatus\n200")
    page.explain(f"curl -sH 'Accept-Language: de' \\  \"localhost:{gateway.port}/products/42\" | jq .")
    page.wait_for("#explanation", f"differs in Host (127.0.0.1:{gateway.port}), accept-language")
    page.explain("curl -o /dev/null --url=")
    page.wait_for("#explanation", "has no URL")
    page.explain("curl -X DELETE http://shop.test/products/999")
    page.wait_for("#explanation", "Stage\nnarrow\nStatus\nwhatever the origin answers")
    page.explain("curl -u me:s3cret http://shop.test/products/42")
    page.wait_for("#explanation", "Cause: authorization")
    page.explain("http://shop.test/products/999")
    page.wait_for("#explanation", "Stage\nfilter\nStatus\n404")


def test_a_composite_key_is_explained_from_its_header_and_purged_by_its_parts(start_gateway, visit):
    page = visit(start_gateway({"column": ["price", "id"], "key_from_headers": ["X-Tenant"]}, learn=False))
    page.wait_for("#health", "Protecting")
    page.explain("curl http://shop.test/products/7 -H $'X-Tenant: 7'")
    page.wait_for("#explanation", "Key\n7, 7")
    page.find(".key").send_keys("7\tseven\n")
    page.wait_for(".route .result.bad", '"7, seven" is not a key of this route')


@pytest.mark.parametrize("key", [{}, {"column": "code", "pattern": "[a-z0-9]+", "except": []}])
def test_typing_all_and_enter_purges_everything(start_gateway, database, visit, key):
    database.execute("ALTER TABLE products ADD code text; UPDATE products SET code = id")
    gateway = start_gateway(key, learn=False)
    assert [gateway.get("/products/7").detail for _ in range(2)] == ["origin", "memory"]
    page = visit(gateway)
    page.wait_for(".route", "Purge")
    page.confirm(".key", "all\n")
    page.wait_for(".route .result.good", "Purged everything")
    assert gateway.get("/products/7").detail == "origin"


@pytest.mark.parametrize("trouble", ["frozen", "stopped"])
def test_a_switch_that_gets_no_answer_fails_visibly(gateway, visit, trouble):
    page = visit(gateway)
    page.wait_for("#kill", "Kill switch")
    gateway.process.freeze() if trouble == "frozen" else gateway.stop()
    try:
        page.confirm(".modes [value=off]")
        page.confirm("#kill")
        for result in ("#kill-result.bad", ".route .result.bad"):
            page.wait_for(result, "did not answer within 8 seconds" if trouble == "frozen" else "cannot be reached")
        assert page.find(".modes [aria-pressed=true]").text == "Enforce"
    finally:
        if trouble == "frozen":
            gateway.process.thaw()


def test_the_kill_switch_works_by_keyboard_on_a_phone_and_shows_after_a_restart(gateway, visit, browser):
    metrics = {"width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        page = visit(gateway)
        page.wait_for("#kill", "Kill switch")
        assert page.find("#kill").rect["y"] < 160
        assert browser.execute_script("return document.documentElement.scrollWidth") == 360
        page.find("body").send_keys(Keys.TAB)
        assert browser.switch_to.active_element == page.find("#kill")
        page.confirm("#kill")
        page.wait_for("#kill-result.good", "on every replica")  # so it is stored, which the button does not wait for
        page.wait_for("#kill", "Lift the kill switch")
        assert browser.switch_to.active_element == page.find("#kill")
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    gateway.stop()
    page.wait_for("#health", "Unreachable")
    gateway.start()
    page.wait_for("#health.warn", "Switched off")
    page.wait_for(".route .problem", "though the config says enforce")
    page.confirm("#kill")
    page.wait_for("#health.good", "Protecting")


def test_a_switch_that_reached_one_replica_is_not_green(start_gateway, database, postgres, relay, visit):
    link = relay(postgres.port)
    page = visit(start_gateway(postgres=database.url_for(port=link.port)))
    page.wait_for("#kill", "Kill switch")
    link.stop()
    page.confirm("#kill")
    page.wait_for("#kill-result.warn", "on this replica only")
    page.wait_for("#problems", "a restart would lose it")


def test_a_new_page_shows_the_last_ten_seconds(gateway, visit):
    for _ in range(7):
        gateway.get("/products/999")
    wait_until(lambda: gateway.route_status()["recent"]["outcomes"]["filter"] == 0)
    for _ in range(3):
        gateway.get("/products/999")
    page = visit(gateway)
    page.wait_for(".stage.filter .reached", "got here")
    assert page.find("#funnel").text.startswith("Filter\nfilter 3\n")
    # The period starts at a reading, and those are over a second apart, so it is now and then shorter than 9 s.
    assert wait_until(lambda: (seconds := gateway.status()["recent_s"]) >= 9 and seconds) <= 10


def test_forwarded_requests_reach_no_stage_and_those_without_a_route_show(start_gateway, visit):
    gateway = start_gateway({"mode": "off"})
    for target in ["/products/7"] * 20 + ["/about"] * 4:
        gateway.get(target)
    page = visit(gateway)
    page.wait_for("#health", "Off")
    Select(page.find("#period")).select_by_value("total")
    page.wait_for(".stage.origin", "proxied 24")
    page.wait_for("#headlines", "4 of 24 had no route")
    for stage in ("filter", "memory", "redis", "postgres"):
        page.wait_for(f".stage.{stage} .reached", "of 0 that got here")
    Select(page.find("#scope")).select_by_visible_text("Requests without a route")
    page.wait_for(".stage.origin", "proxied 4")


def test_a_bypass_counts_once(gateway, visit):
    gateway.get("/products/7", {"Cache-Control": "no-store"})
    page = visit(gateway)
    page.wait_for("#bypasses", "no store")
    assert page.find("#bypasses").text.split() == ["no", "store", "1"]


def test_it_gives_the_line_that_wins_hits_back(start_gateway, visit):
    gateway = start_gateway(threads=1)
    for build in range(15):
        gateway.get("/products/7", {"X-App-Build": str(build)})
    visit(gateway).wait_for(".advice .paste", '"ignore_headers": ["x-app-build"]')
    assert 'add "ignore_headers": ["x-app-build"]' in gateway.command("status").stdout


def test_it_shows_the_verdict_of_observing_and_what_differed(start_gateway, origin, visit):
    origin.handle("/products/500", Reply(200, "not in the table"))
    gateway = start_gateway({"mode": "observe"})
    page = visit(gateway)
    page.wait_for(".verdict", "Too early to say")
    gateway.get("/products/500")
    page.wait_for(".verdict.warn", "Not ready")
    page.wait_for(".findings", "/products/500: the origin's 200 differed from 404 in the status")


def test_it_names_a_backend_that_is_down(start_gateway, origin, visit):
    dead = f"http://127.0.0.1:{free_port()}"
    gateway = start_gateway(upstream=[origin.url, dead])
    wait_until(lambda: gateway.get("/about") and not gateway.status()["backends"][1]["up"])
    page = visit(gateway)
    page.wait_for("#problems", f"The backend {dead} is down")
    page.wait_for("#services", f"{dead}\nDown")


def test_it_says_when_postgres_is_slow(start_gateway, database, postgres, relay, visit):
    link = relay(postgres.port)
    gateway = start_gateway(postgres=database.url_for(port=link.port))
    link.latency = 0.15
    wait_until(lambda: gateway.get("/products/7") and gateway.status()["feed"]["why_slow"])
    page = visit(gateway)
    page.wait_for("#health.warn", "PostgreSQL is slow")
    page.wait_for("#services", "Slow")
