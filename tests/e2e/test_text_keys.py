"""Keys that are e-mail addresses, dotted or in any script, and columns of citext and char(n)."""

import json
from urllib.parse import quote, unquote

import pytest

from testbed import Database, Reply
from testbed.gateway import run_bloomgate

USERS = {"path": "/users/{name}", "table": "users", "column": "name", "pattern": ".+", "except": []}


@pytest.fixture
def users(database, origin, own):
    """users(column_type, *names) makes the table, and has the origin serve it."""
    connections = own(Database(database.url))

    def answer(request):
        name = unquote(request.path.removeprefix("/users/"))
        age = connections.value("SELECT max(age) FROM users WHERE name = %s", name)
        return Reply(200, {"age": age}) if age is not None else Reply(404, f"no {request.path}")

    def make(column_type, *names):
        database.execute(
            f"CREATE EXTENSION citext; CREATE TABLE users (name {column_type} PRIMARY KEY, age int DEFAULT 1)"
        )
        for name in names:
            database.execute("INSERT INTO users VALUES (%s)", name)
        origin.handle("/users/*", answer, probes=True)

    return make


def details(gateway, *names):
    return [gateway.get(f"/users/{name}").detail for name in names]


def test_further_characters_are_covered_only_when_asked_for(start_gateway, users):
    users("text", "ann@a.test", "café")
    gateway = start_gateway(routes=[USERS])
    assert details(gateway, "ann@a.test", "caf%C3%A9", "bob@a.test") == ["odd_key"] * 3
    assert gateway.outcomes() == {"bypass": 2, "narrow": 1}


@pytest.mark.parametrize("name", ["ann+x@a.test", "node.js", "café", "東京", "New York"])
def test_such_keys_are_rejected_and_cached(start_gateway, users, database, name):
    users("text", "first@a.test")
    gateway = start_gateway(routes=[{**USERS, "key_characters": ["@", ".", "+", " ", "unicode"]}])
    absent = gateway.get(f"/users/{quote(name)}")
    assert (absent.status, absent.detail, absent.text) == (404, "filter", f"no /users/{quote(name)}")
    database.execute("INSERT INTO users VALUES (%s)", name)
    assert details(gateway, quote(name), quote(name)) == ["origin", "memory"]
    database.execute("UPDATE users SET age = 2")
    assert gateway.get(f"/users/{quote(name)}").json() == {"age": 2}


def test_spellings_that_servers_differ_on_stay_odd(start_gateway, users):
    users("text", "first")
    gateway = start_gateway(routes=[{**USERS, "key_characters": ["@", ".", " ", "unicode"]}])
    odd = ["a%2Eb", "%61", "a%2540b", "a%2Fb", "a%4", "%FF", "%20a", "a+b"]
    assert details(gateway, *odd) == ["odd_key"] * len(odd)


def test_a_citext_is_found_in_any_case(start_gateway, users, database):
    users("citext", "Ann", "\u212aim")
    database.execute("CREATE TABLE notes (about citext)")
    gateway = start_gateway(routes=[{**USERS, "depends_on": [{"table": "notes", "column": "about"}]}])
    assert details(gateway, "aNN", "aNN", "Bob") == ["origin", "memory", "filter"]
    assert gateway.get("/users/kim").detail != "filter"
    assert gateway.get("/users/Bob").text == "no /users/Bob"
    database.execute("INSERT INTO users VALUES ('BOB'); INSERT INTO notes VALUES ('ANN')")
    assert [gateway.get("/users/Bob").status, *details(gateway, "aNN")] == [200, "origin"]
    assert gateway.post("/keys/check?confirm=true", {"keys": ["bOb", "eve"]})["results"] == ["present", "absent"]


def test_a_char_is_found_without_its_padding(start_gateway, users, database):
    users("char(8)", "ALFKI")
    database.execute("CREATE TABLE notes (about varchar(8))")
    depends_on = [{"table": "notes", "column": "about", "from": "users.name"}]
    gateway = start_gateway(routes=[{**USERS, "depends_on": depends_on}])
    assert details(gateway, "ALFKI", "ALFKI", "BONAP") == ["origin", "memory", "filter"]
    database.execute("INSERT INTO users VALUES ('BONAP'); INSERT INTO notes VALUES ('ALFKI')")
    assert [gateway.get("/users/BONAP").status, *details(gateway, "ALFKI")] == [200, "origin"]


@pytest.mark.parametrize(("reads_formats", "expected"), [(False, ["@", ".", "unicode"]), (True, ["@", "unicode"])])
def test_init_proposes_only_the_characters_that_are_safe(users, database, origin, reads_formats, expected):
    users("text", "ann@a.test", "café", "bob")
    if reads_formats:
        origin.handle("/users/*.json", Reply(200, {}), probes=True)
    done = run_bloomgate("init", "--postgres", database.url, "--upstream", origin.url, "--path", "/users/{users.name}")
    assert f'"key_characters": {json.dumps(expected)}' in done.stdout
    assert ('keys with "." are left to the origin' in done.stderr) == reads_formats
