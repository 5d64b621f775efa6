"""A redirect to HTTPS is not taken for a login."""

from testbed import Reply, wait_until


def redirect(request):
    return Reply(301, "", {"Location": f"https://shop.test{request.target}"})


def test_check_asks_again_as_a_client_over_https(make_gateway, origin):
    def answer(request):
        return origin.product(request) if request.headers.get("X-Forwarded-Proto") == "https" else redirect(request)

    origin.handle("*", answer, probes=True)
    gateway = make_gateway()
    gateway.install()
    report = gateway.command("check").stdout
    assert "trusted_proxies" in report
    assert "answers 404 for a key that does not exist" in report
    assert "reveal_existence" not in report


def test_an_origin_that_always_redirects_is_a_fault_and_never_answered_for(start_gateway, origin):
    origin.handle("*", redirect, probes=True)
    gateway = start_gateway({"reveal_existence": True}, learn=False)
    assert gateway.get("/products/999").status == 301
    wait_until(lambda: "redirects to HTTPS" in gateway.route_status()["why_not"])
    done = gateway.command("check")
    assert (done.returncode, "even with X-Forwarded-Proto" in done.stdout) == (1, True)


def test_a_redirect_to_a_login_page_is_still_a_login(make_gateway, origin):
    origin.handle(
        "*", lambda request: Reply(302, "", {"Location": f"https://sso.test/?next={request.path}"}), probes=True
    )
    gateway = make_gateway()
    gateway.install()
    assert "seems to want a login" in gateway.command("check").stdout
