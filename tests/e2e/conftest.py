"""Fixtures for tests of the real program, between a scripted origin and real PostgreSQL and Redis.

    def test_a_new_price_is_served_at_once(gateway, database, origin):
        gateway.get("/products/7")
        database.execute("UPDATE products SET price = 99 WHERE id = 7")
        assert gateway.get("/products/7").json()["price"] == 99
        assert gateway.outcomes() == {"origin": 2}
        assert origin.count("/products/7") == 2

The classes are in testbed/. A test that stops or freezes a server starts its own: `own(Postgres())`, `own(Redis())`.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from testbed import Authority, Database, Gateway, Origin, Postgres, Redis, Relay
from testbed.products import ROUTE, create_products


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def shared_redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def authority():
    with Authority() as made:
        yield made


@pytest.fixture
def redis(shared_redis):
    """The session's server, emptied."""
    shared_redis.command("FLUSHALL")
    return shared_redis


@pytest.fixture
def database(postgres):
    """A fresh database with products(id, name, price, hidden), for IDs 1 to 100."""
    created = postgres.create_database()
    create_products(created, 100)
    yield created
    postgres.drop_database(created)


@pytest.fixture
def own():
    """own(resource) returns the resource, and closes it when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def origin(database):
    with Database(database.url) as connections, Origin(connections) as server:
        yield server


@pytest.fixture
def relay(own):
    """relay(port) starts a Relay to that port."""
    return lambda port: own(Relay(port))


@pytest.fixture
def background():
    """background(function, *arguments) runs it on another thread and returns a Future."""
    pool = ThreadPoolExecutor(256)
    yield pool.submit
    pool.shutdown(wait=False, cancel_futures=True)


@pytest.fixture
def make_gateway(database, redis, origin, own):
    """make_gateway(route={...}, **settings) writes a config, and neither installs nor starts.

    `settings` replace top-level fields, and None removes one. `route` changes the default route, /products/{id};
    `routes` replaces it. `env`, `wrapper` and `client_tls` go to Gateway.
    """
    with ExitStack() as stack:

        def make(route=None, *, env=None, wrapper=(), client_tls=None, **settings):
            config = {
                "upstream": origin.url,
                "postgres": database.url,
                # Deadlines are generous, so that a busy machine does not look like an outage.
                "redis": {"url": redis.url, "timeout_ms": 2000},
                "fence": {"timeout_ms": 2000},
                "threads": 2,
                "debug_headers": True,
                "routes": [{**ROUTE, **(route or {})}],
                **settings,
            }
            if config["routes"]:
                config["routes"] = [{"settle_ms": 0, **each} for each in config["routes"]]
            made = stack.enter_context(Gateway(config, env=env, wrapper=wrapper, tls=client_tls))
            stack.callback(lambda: print(f"--- gateway on port {made.port}\n{made.log[-6000:]}"))
            stack.callback(origin.close)  # first, since a gateway drains the requests that barriers hold
            return made

        yield make


@pytest.fixture
def start_gateway(make_gateway, origin):
    """Like make_gateway, then installs, serves and waits until it protects. Call it twice for two replicas.

    If the first route is an enforcing /products/{id}, the origin's 404 is learned too, and the counters and the
    origin's record start from zero; `learn=False` skips that. `wait=False` returns once the ports are open.
    """

    def start(route=None, *, install=True, wait=True, learn=True, **settings):
        started = make_gateway(route, **settings)
        if install:
            started.install()
        started.start()
        if not wait:
            return started
        started.wait_until_protecting()
        first = (started.config["routes"] or [{}])[0]
        if learn and first.get("path") == ROUTE["path"] and first.get("mode", "enforce") == "enforce":
            recorded = len(origin.requests)
            started.learn_404(headers={"Host": first["host"]} if "host" in first else ())
            del origin.requests[recorded:]
            started.reset_counters()
        return started

    return start


@pytest.fixture
def gateway(start_gateway):
    """A protecting gateway with the default config."""
    return start_gateway()
