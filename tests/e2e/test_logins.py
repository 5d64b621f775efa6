"""NTLM, Negotiate and their kind log in a connection. It must serve that client, and no other."""

import weakref

import pytest

from testbed import Origin, Reply, wait_until


class Windows:
    """Answers as IIS does: a challenge and its response must come on one connection, which then stays logged in."""

    def __init__(self, field="Authorization"):
        self.field = field
        self.challenged = weakref.WeakSet()
        self.users = weakref.WeakKeyDictionary()

    def __call__(self, request):
        scheme, _, token = request.headers.get(self.field).partition(" ")
        if token == "hello":
            self.challenged.add(request.socket)
            return Reply(401, "", {"WWW-Authenticate": f"{scheme} challenge"})
        if token and request.socket in self.challenged:
            self.users[request.socket] = token
        user = self.users.get(request.socket)
        return Reply(200, user) if user else Reply(401, "nobody", {"WWW-Authenticate": "NTLM"})


def log_in(client, user, scheme="NTLM", field="Authorization", path="/me", more=()):
    assert client.get(path, {field: f"{scheme} hello", **dict(more)}).status == 401
    assert client.get(path, {field: f"{scheme} {user}", **dict(more)}).text == user


@pytest.mark.parametrize(
    ("field", "scheme", "path"),
    [
        ("Authorization", "NTLM", "/me"),
        ("authorization", "negotiate", "/me"),
        ("Proxy-Authorization", "Kerberos", "/me"),
        ("Authorization", "Negotiate", "/products/7"),
    ],
)
def test_a_login_stays_with_its_client(start_gateway, origin, own, field, scheme, path):
    second, windows = own(Origin()), Windows(field)
    gateway = start_gateway(threads=1, upstream=[origin.url, second.url], learn=False)
    for each in (origin, second):
        each.handle("/me", windows)
        each.handle(path, windows)
    with gateway.connect() as alice, gateway.connect() as bob:
        log_in(alice, "alice", scheme, field, path)
        log_in(bob, "bob", scheme, field, path)
        assert {gateway.get(each).text for each in ["/me", path] for _ in range(4)} == {"nobody"}
        assert [client.request("POST", "/me", body=b"x").text for client in (alice, bob)] == ["alice", "bob"]
        logged_in = list(windows.users)
    wait_until(lambda: all(each.fileno() < 0 for each in logged_in), "the logins to close with their clients")
    assert {gateway.get("/me").text for _ in range(4)} == {"nobody"}


def test_clients_that_share_a_load_balancers_connection_share_no_login(start_gateway, origin):
    gateway = start_gateway(threads=1, trusted_proxies=["127.0.0.1"])
    origin.handle("/me", Windows())
    with gateway.connect() as balancer:
        log_in(balancer, "alice", more={"X-Forwarded-For": "192.0.2.1"})
        answers = [balancer.get("/me", {"X-Forwarded-For": f"192.0.2.{last}"}).text for last in (2, 1)]
    assert answers == ["nobody", "alice"]


@pytest.mark.parametrize(("answer", "is_reused"), [({}, True), ({"Persistent-Auth": "true"}, False)])
def test_other_schemes_share_connections_unless_the_origin_remembers_them(start_gateway, origin, answer, is_reused):
    gateway = start_gateway(threads=1)
    origin.handle("/me", Reply(200, "", answer))
    gateway.get("/me", {"Authorization": "Bearer abc"})
    gateway.get("/me")
    assert (origin.requests[0].socket is origin.requests[1].socket) == is_reused
