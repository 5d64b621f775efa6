"""The commands, as an operator types them."""

import json
import os
import pty
import re
import subprocess

import pytest

from testbed import Postgres
from testbed.gateway import binary, run_bloomgate
from testbed.origin import Reply
from testbed.postgres import postgres_program
from testbed.process import free_port, run
from testbed.products import create_products


@pytest.fixture
def init(database, origin):
    """Returns the printed config as text, and as the gateway reads it."""

    def propose(table="products", path="/products/{id}", postgres=database.url):
        done = run_bloomgate("init", "--postgres", postgres, "--upstream", origin.url, "--table", table, "--path", path)
        assert done.returncode == 0, done.stderr
        without_comments = re.sub(r"^ *//.*", "", done.stdout, flags=re.MULTILINE)
        return done.stdout, json.loads(re.sub(r",(\s*[]}])", r"\1", without_comments))

    return propose


def test_help_and_version():
    assert re.fullmatch(r"bloomgate \d+\.\d+\.\d+\n", run_bloomgate("--version").stdout)
    assert "reload-config" in run_bloomgate("--help").stdout
    assert run_bloomgate().returncode != 0
    assert "sevre" in run_bloomgate("sevre").stderr


def test_from_init_to_enforcing(init, make_gateway, database):
    database.execute("CREATE TABLE prices (product_id bigint REFERENCES products)")
    text, config = init(path="/products/{product}")
    assert config["routes"][0]["column"] == "id"
    assert config["routes"][0]["depends_on"] == [], "the origin does not read prices"
    gateway = make_gateway()
    text = text.replace('"127.0.0.1:8080"', f'"127.0.0.1:{gateway.port}"')
    gateway.config_path.write_text(text.replace('"127.0.0.1:8081"', f'"127.0.0.1:{gateway.admin_port}"'))

    before = gateway.command("check")
    assert before.returncode == 1
    assert len(re.findall(r"FAIL .*bloomgate install --config", before.stdout)) == 1
    gateway.install()
    assert "nothing changed" in gateway.command("install").stdout
    assert gateway.command("check").stdout.endswith("Warnings: 0. Faults: 0.\n")
    gateway.start()
    gateway.wait_until_ready()
    status = gateway.command("status").stdout
    assert ": observing" in status
    assert "under 0.000001% false positives (target 0.01%)" in status
    assert "on every replica" in gateway.command("mode", "enforce").stdout
    gateway.learn_404()
    gateway.stop()
    assert gateway.command("uninstall").returncode == 0
    assert database.value("SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal") == 0


def test_init_fits_a_text_key_and_the_origins_habits(init, database, origin, start_gateway):
    database.execute("""CREATE SCHEMA "Blog"; CREATE TABLE "Blog"."Posts" (id int PRIMARY KEY, slug text UNIQUE)""")
    database.execute("""INSERT INTO "Blog"."Posts" VALUES (1, 'post-1')""")
    origin.handle("/posts/post-1", Reply(301, headers={"Location": "/posts/post-1/"}), probes=True)
    origin.handle(
        "/posts/post-1/", Reply(200, {}, {"Cache-Control": "max-age=0, private, must-revalidate"}), probes=True
    )
    origin.handle("/posts/search/", Reply(200, []), probes=True)
    text, config = init("Blog.Posts", "/posts/{slug}")
    [route] = config["routes"]
    assert (route["path"], route["column"]) == ("/posts/{slug}/", "slug")
    assert (route["pattern"], route["except"]) == ("[a-z0-9-]+", ["search"])
    assert '// "override_private": true,' in text
    assert start_gateway(routes=[route]).route_status()["filter"]["keys"] == 1


def test_init_notices_a_view_and_a_login(init, database, origin):
    database.execute("CREATE VIEW shown AS SELECT id FROM products")
    origin.handle("/products/*", Reply(401), probes=True)
    text, config = init("shown")
    assert config["routes"][0]["feed"] == "none"
    assert "reveal_existence" in text


def test_init_writes_no_password(init, own):
    database = own(Postgres(password="hunter2")).create_database()
    create_products(database, 3)
    text, _ = init(postgres=database.url)
    assert "hunter2" not in text
    assert "PGPASSWORD" in text


def test_check_names_each_fault_and_its_mend(make_gateway, database, origin):
    database.execute("ALTER TABLE products DROP CONSTRAINT products_pkey")
    origin.handle("/products/*", Reply(200, {}, {"Set-Cookie": "a=b"}), probes=True)
    gateway = make_gateway(redis=f"redis://:hunter2@127.0.0.1:{free_port()}")
    gateway.install()
    done = gateway.command("check")
    assert done.returncode == 1
    for line in ("FAIL +redis", "WARN .*set_cookie", "FAIL .*not_found", "WARN .*CREATE INDEX"):
        assert re.search(line, done.stdout)
    assert "hunter2" not in done.stdout + done.stderr


def test_a_pattern_for_an_integer_key_fails_check_unless_it_is_a_default(make_gateway):
    gateway = make_gateway(defaults={"pattern": "[a-z]+"})
    gateway.install()
    assert gateway.command("check").returncode == 0
    assert re.search(
        r"FAIL .*routes\[0\].pattern: has no effect", make_gateway({"pattern": "[1-5]"}).command("check").stdout
    )


@pytest.mark.parametrize(("column_type", "can_match"), [("uuid", False), ("text", True), ("smallint", True)])
def test_a_dependency_must_be_able_to_equal_the_key(make_gateway, database, column_type, can_match):
    database.execute(f"CREATE TABLE notes (about {column_type})")
    gateway = make_gateway({"depends_on": [{"table": "notes", "column": "about"}]})
    gateway.install()
    assert (gateway.command("check").returncode == 0) == can_match
    if not can_match:
        assert "notes (about) is of type uuid" in gateway.command("check").stdout


@pytest.mark.parametrize(
    ("query", "line"),
    [
        ("SELECT id FROM products", "ok .*preload.query works"),
        ("SELECT id FROM prodcts", "FAIL .*preload.*prodcts"),
        ("SELECT * FROM products", "FAIL .*the key's columns and no others"),
    ],
)
def test_check_runs_the_preload_query(make_gateway, query, line):
    gateway = make_gateway({"preload": {"query": query, "host": "shop.test"}})
    assert re.search(line, gateway.command("check").stdout)


@pytest.mark.parametrize("by_script", [True, False])
def test_an_owner_installs_for_a_role_that_only_reads(make_gateway, database, tmp_path, by_script):
    role = f"reader_{database.name}"
    database.execute(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON products TO {role}")
    gateway = make_gateway(postgres=database.url_for(user=role))
    assert "--dry-run" in gateway.command("install").stderr
    if by_script:
        (tmp_path / "feed.sql").write_text(gateway.command("install", "--dry-run").stdout)
        run([postgres_program("psql"), "-v", "ON_ERROR_STOP=1", "-f", tmp_path / "feed.sql", database.url])
    else:
        assert gateway.command("install", "--postgres", database.url).returncode == 0
    done = gateway.command("check")
    assert done.returncode == 0, done.stdout


def test_commands_for_a_running_gateway(start_gateway):
    gateway = start_gateway(admin={"token": "s3cret"})
    gateway.get("/products/7")
    assert "/products/{id}: protecting" in gateway.command("status").stdout
    assert json.loads(gateway.command("status", "--json").stdout)["ready"]
    assert "stage  memory" in gateway.command("explain", "-H", "Host: shop.test", "/products/7").stdout
    assert gateway.command("purge", "--route", "/products/{id}", "--key", "7").returncode == 0
    assert gateway.get("/products/7").detail == "origin"
    assert "verified: 100 keys" in gateway.command("reload").stdout
    assert gateway.command("reload-config").returncode == 0
    for name in ("typo", ""):
        refused = gateway.command("purge", "--route", name)
        assert (refused.returncode, "no route" in refused.stderr) == (1, True)

    by_url = ("status", "--admin", f"127.0.0.1:{gateway.admin_port}")
    assert run_bloomgate(*by_url, env={"BLOOMGATE_ADMIN_TOKEN": "s3cret"}).returncode == 0
    assert "another token" in run_bloomgate(*by_url, env={"BLOOMGATE_ADMIN_TOKEN": "wrong"}).stderr
    gateway.stop()
    assert "is bloomgate serving?" in gateway.command("status").stderr


def test_the_kill_switch_needs_only_the_configs_admin_section(gateway):
    gateway.write_config(postgres="${NOT_SET_IN_THIS_SHELL}", rotes=[])
    assert gateway.command("mode", "off").returncode == 0
    assert gateway.route_status()["mode"] == "off"
    gateway.config_path.write_text("{")
    assert "--admin URL" in gateway.command("mode", "off").stderr


def test_a_rebuild_shows_a_bar_on_a_terminal(gateway):
    screen, terminal = pty.openpty()
    subprocess.run([binary(), "reload", "--config", gateway.config_path], stderr=terminal, check=True)
    assert re.search(rb"\[[#.]{30}\] +\d+%", os.read(screen, 4096))
    os.close(screen), os.close(terminal)
