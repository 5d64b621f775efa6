"""The gateway's 404 is the origin's own, and is given only where the origin would give it."""

import itertools

import pytest

from testbed import Reply, wait_until


def when_absent(origin, answer):
    def handler(request):
        found = origin.product(request)
        return found if found.status == 200 else answer(request)

    origin.handle("/products/*", handler, probes=True)


def test_it_echoes_the_key_and_drops_what_is_about_one_request(start_gateway, origin):
    serial = itertools.count()

    def answer(request):
        fields = {"Set-Cookie": "s=1", "X-Serial": str(next(serial)), "X-Path": request.path, "X-Powered-By": "Test"}
        return Reply(404, {"code": 404, "message": f"no product at {request.path}"}, fields)

    when_absent(origin, answer)
    response = start_gateway(debug_headers=False).get("/products/404")
    assert response.json() == {"code": 404, "message": "no product at /products/404"}
    assert {name for name, _ in response.headers.fields} == {
        "Content-Type",
        "X-Path",
        "X-Powered-By",
        "Date",
        "Content-Length",
    }
    assert (response.headers["X-Path"], origin.count()) == ("/products/404", 0)


def test_each_audience_gets_its_own_and_no_credentials_reach_a_probe(start_gateway, origin):
    def answer(request):
        if request.headers.get("Accept") == "image/png":
            return Reply(406)
        cors = {"Access-Control-Allow-Origin": request.headers.get("Origin") or None}
        return Reply(404, request.headers.get("Accept-Language", "en"), cors)

    when_absent(origin, answer)
    gateway = start_gateway()
    german = gateway.get(
        "/products/999?token=1", {"Accept-Language": "de", "Origin": "https://a.test", "Cookie": "s=1"}
    )
    assert (german.text, german.headers["Access-Control-Allow-Origin"], german.detail) == (
        "de",
        "https://a.test",
        "filter",
    )
    assert gateway.get("/products/999").text == "en"
    assert gateway.get("/products/999", {"Accept": "image/png"}).status == 406
    assert gateway.get("/products/999").detail == "filter"
    assert not any("Cookie" in probe.headers or "?" in probe.target for probe in origin.probes)


def test_a_flood_of_variants_is_answered_without_a_flood_of_probes(gateway, origin):
    with gateway.connect() as client:
        assert {client.get("/products/999", {"Accept-Language": f"x{n}"}).detail for n in range(1000)} == {"filter"}
    assert len(origin.probes) < 400


def test_behind_a_login_the_origin_answers_for_absent_keys(start_gateway, origin):
    origin.handle("/products/*", Reply(401), probes=True)
    gateway = start_gateway(learn=False, debug_headers=False)
    absent, present = gateway.get("/products/999"), gateway.get("/products/7")
    assert (absent.status, absent.headers.fields) == (401, present.headers.fields)
    assert "401" in gateway.route_status()["why_not"]
    assert start_gateway({"reveal_existence": True}, learn=False).get("/products/999").detail == "filter"


def test_an_origin_that_hides_rows_behind_404_is_not_given_away(start_gateway, origin):
    origin.handle("/products/*", Reply(404), probes=True)
    gateway = start_gateway(learn=False)
    assert gateway.get("/products/999").detail == "unlearned"
    assert "reveal_existence" in gateway.route_status()["why_not"]


def test_an_origin_that_fails_on_large_keys_is_still_learned(start_gateway, origin):
    when_absent(origin, lambda request: Reply(500 if int(request.path.rpartition("/")[2]) > 32767 else 404, "no"))
    assert start_gateway(learn=False).get("/products/999").detail == "filter"


def test_a_fixed_answer(start_gateway):
    response = start_gateway({"not_found": {"status": 410, "headers": {"X-A": "b"}, "body": "gone"}}).get(
        "/products/999"
    )
    assert (response.status, response.headers["X-A"], response.text) == (410, "b", "gone")


def test_a_rejected_odd_key_is_not_echoed_as_markup(start_gateway, origin):
    when_absent(origin, lambda request: Reply(404, f"<p>{request.path}</p>"))
    assert start_gateway({"odd_keys": "reject"}).get('/products/<b>"').text == "<p>/products/_b__</p>"


def test_a_key_that_the_origin_serves_without_a_row_becomes_an_exception(gateway, origin):
    origin.handle("/products/0", Reply(200, "a default product"), probes=True)
    wait_until(lambda: gateway.get("/products/0").status == 200)
    assert gateway.events()["probe_exception"] == 1
    assert gateway.get("/products/999").detail == "filter"


@pytest.mark.parametrize("absent", [Reply(400, "bad"), Reply(406, "none"), Reply(410, "gone"), Reply(200, [])])
def test_another_way_of_saying_absent_is_learned_too(start_gateway, origin, absent):
    when_absent(origin, lambda _: absent)
    gateway = start_gateway()
    answer = gateway.get("/products/999")
    assert (answer.status, answer.detail) == (absent.status, "filter")
    assert absent.encode().endswith(answer.body)
    wait_until(lambda: gateway.get("/products/999") and gateway.events()["probe"] >= 2)
    assert gateway.events()["probe_exception"] == 0


def test_a_variant_may_say_absent_in_another_way_than_its_site(start_gateway, origin):
    single = {"Accept": "application/vnd.pgrst.object+json"}
    when_absent(origin, lambda request: Reply(406) if "pgrst" in request.headers.get("Accept") else Reply(200, []))
    gateway = start_gateway()
    answers = [gateway.get("/products/999", headers) for headers in (single, {})]
    assert [(answer.status, answer.detail) for answer in answers] == [(406, "filter"), (200, "filter")]


@pytest.mark.parametrize(
    ("behaviour", "is_accepted"),
    [
        (lambda key: Reply(200, {"id": key}), False),
        (lambda key: Reply(200, "a product") if key == 1 else Reply(404), False),
        (lambda key: Reply(200, "a product") if key <= 100 else Reply(405), False),
        (lambda key: Reply(200, "a product") if key <= 100 else Reply(406), True),
    ],
)
def test_check_and_serve_judge_an_origin_alike(start_gateway, origin, behaviour, is_accepted):
    origin.handle("/products/*", lambda request: behaviour(int(request.path.split("/")[2])), probes=True)
    gateway = start_gateway(learn=False)
    assert (gateway.get("/products/999").detail == "filter") == is_accepted
    assert ("absent keys would not be answered" not in gateway.command("check").stdout) == is_accepted
