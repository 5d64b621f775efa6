"""Runs the gateway before a product API, on throwaway PostgreSQL and Redis."""

import argparse
import json
import secrets
import sys
from contextlib import ExitStack

from demo.tour import Tour
from testbed import ROOT, Database, Gateway, Postgres, Process, Redis, free_port, scratch_directory
from testbed.process import LOOPBACK, exit_on_signals, is_listening


def start_api(stack: ExitStack, database: Database, products: int) -> str:
    port = free_port()
    command = [sys.executable, "-m", "demo.api", "--port", str(port), "--products", str(products)]
    log = stack.enter_context(scratch_directory()) / "api.log"
    api = stack.enter_context(Process(command, log, env={"DATABASE_URL": database.url, "PYTHONPATH": str(ROOT)}))
    api.wait_until(lambda: is_listening(port), "generating products", timeout=3600)
    return f"http://{LOOPBACK}:{port}"


def address(preferred_port: int, *, any_port: bool) -> str:
    return f"{LOOPBACK}:{free_port() if any_port or is_listening(preferred_port) else preferred_port}"


def print_things_to_try(gateway: Gateway, database: Database, products: int) -> None:
    url, admin = f"http://{gateway.config['listen']}", f"http://{gateway.config['admin']['listen']}"
    new = products * 2
    print(f"""
The gateway is ready. Try these, and watch Cache-Status:

  # From the API, then from memory
  curl -i {url}/products/42
  curl -i {url}/products/42

  # Rejected by the filter; created; served at once
  curl -i {url}/products/{new}
  curl -i {url}/products -d '{{"id": {new}, "name": "Teapot", "price": 25}}'
  curl -i {url}/products/{new}

  # A write that bypasses the gateway shows at once too
  psql {database.url} -c 'UPDATE products SET price = 1 WHERE id = 42'
  curl -i {url}/products/42

  # So does a change to a joined row, and only its products are fetched again
  curl -i {url}/products/43
  psql {database.url} -c "UPDATE brands SET name = 'Acme' WHERE id = 3"
  curl -i {url}/products/42
  curl -i {url}/products/43

  # A list is cached until one of its tables changes
  curl -i {url}/brands
  curl -i {url}/brands

The status page is at {admin}/. Ctrl-C stops and removes everything.""")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--tour", action="store_true", help="show each stage at work, then exit")
    parser.add_argument("--products", type=int, default=1_000_000, help="how many to generate (default: 1,000,000)")
    options = parser.parse_args()
    if options.products < 100:
        parser.error("--products must be at least 100")
    exit_on_signals()

    with ExitStack() as stack:
        print(f"Starting PostgreSQL, Redis and an API with {options.products:,} products...", flush=True)
        database = stack.enter_context(Postgres(password=secrets.token_hex(8))).create_database("shop")
        config = json.loads((ROOT / "demo/bloomgate.json").read_text())
        config.update(
            listen=address(8080, any_port=options.tour),
            admin={"listen": address(8081, any_port=options.tour)},
            upstream=start_api(stack, database, options.products),
            redis=stack.enter_context(Redis(password=secrets.token_hex(8))).url,
        )

        print("Installing the change feed and loading the filter...", flush=True)
        gateway = stack.enter_context(Gateway(config, env={"DATABASE_URL": database.url}))
        gateway.install()
        gateway.start()
        gateway.wait_until_protecting(timeout=600)
        like_curl = {"Host": config["listen"], "Accept": "*/*"}
        for route in ("products", "archive"):
            gateway.learn_404(f"/{route}/{10**15}", like_curl, route)

        if options.tour:
            Tour(gateway, like_curl, options.products).run()
        else:
            print_things_to_try(gateway, database, options.products)
            sys.stdout.flush()
            gateway.process.wait(None)


if __name__ == "__main__":
    main()
