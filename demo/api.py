"""A small product API on the database in $DATABASE_URL. It knows nothing of the gateway.

GET /products[?after=ID]    POST /products    GET, PUT, PATCH or DELETE /products/ID
GET /archive/ID reads hidden products too.    GET /brands    PATCH /brands/ID
"""

import argparse
import json
import os
import re
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

import psycopg2

from testbed import Database
from testbed.process import exit_on_signals
from testbed.products import create_products

Answer = tuple[HTTPStatus, object]

FIELDS = {"name": str, "price": int, "hidden": bool, "brand_id": int}
PRODUCT = """json_build_object(
    'id', id, 'name', name, 'price', price,
    'brand', (SELECT name FROM brands WHERE brands.id = brand_id),
    'tags', ARRAY(SELECT name FROM product_tags JOIN tags ON tags.id = tag_id
                  WHERE product_id = products.id ORDER BY 1))"""
BRAND = "json_build_object('id', id, 'name', name)"
# Product n is of brand n % 10 + 1. Most of the first 10,000 have tags.
BRANDS_AND_TAGS = """
    CREATE TABLE brands (id integer PRIMARY KEY, name text NOT NULL);
    INSERT INTO brands SELECT n, 'Brand ' || n FROM generate_series(1, 10) n;
    ALTER TABLE products ADD brand_id integer;
    ALTER TABLE products ALTER brand_id TYPE integer USING id % 10 + 1;  -- one rewrite, much quicker than an UPDATE
    ALTER TABLE products ADD FOREIGN KEY (brand_id) REFERENCES brands;
    CREATE TABLE tags (id integer PRIMARY KEY, name text NOT NULL);
    INSERT INTO tags VALUES (1, 'new'), (2, 'sale'), (3, 'gift');
    CREATE TABLE product_tags (
      product_id bigint REFERENCES products ON DELETE CASCADE,
      tag_id integer REFERENCES tags,
      PRIMARY KEY (product_id, tag_id));
    INSERT INTO product_tags
      SELECT products.id, tags.id FROM products, tags WHERE products.id <= 10000 AND products.id % (tags.id + 1) = 0;
    ANALYZE
"""
MAX_BODY_BYTES = 1 << 16
NOT_FOUND: Answer = HTTPStatus.NOT_FOUND, {"error": "not found"}


class Products:
    def __init__(self, database: Database) -> None:
        self._database = database

    def prepare(self, count: int) -> None:
        if not self._database.value("SELECT to_regclass('products')"):
            create_products(self._database, count)
        if not self._database.value("SELECT to_regclass('brands')"):
            self._database.execute(BRANDS_AND_TAGS)
        self._database.execute(f"CREATE SEQUENCE IF NOT EXISTS product_ids START {count + 1:d}")

    def page(self, after: int) -> Answer:
        sql = f"SELECT {PRODUCT} FROM products WHERE id > %s AND NOT hidden ORDER BY id LIMIT 20"
        return HTTPStatus.OK, [row[0] for row in self._database.execute(sql, after)]

    def read(self, key: int) -> Answer:
        return self._one(f"SELECT {PRODUCT} FROM products WHERE id = %s AND NOT hidden", key)

    def read_even_hidden(self, key: int) -> Answer:
        return self._one(f"SELECT {PRODUCT} FROM products WHERE id = %s", key)

    def create(self, body: bytes) -> Answer:
        fields = _parse(body, {"id": int, **FIELDS})
        fields.setdefault("id", self._database.value("SELECT nextval('product_ids')"))
        sql = f"INSERT INTO products ({', '.join(fields)}) VALUES %s RETURNING {PRODUCT}"
        return HTTPStatus.CREATED, self._database.value(sql, tuple(fields.values()))

    def update(self, key: int, body: bytes) -> Answer:
        fields = _parse(body, FIELDS)
        changes = ", ".join(f"{name} = %s" for name in fields)
        return self._one(f"UPDATE products SET {changes} WHERE id = %s RETURNING {PRODUCT}", *fields.values(), key)

    def delete(self, key: int) -> Answer:
        return self._one(f"DELETE FROM products WHERE id = %s RETURNING {PRODUCT}", key)

    def brands(self) -> Answer:
        return HTTPStatus.OK, [row[0] for row in self._database.execute(f"SELECT {BRAND} FROM brands ORDER BY id")]

    def rename_brand(self, key: int, body: bytes) -> Answer:
        name = _parse(body, {"name": str})["name"]
        return self._one(f"UPDATE brands SET name = %s WHERE id = %s RETURNING {BRAND}", name, key)

    def _one(self, sql: str, *parameters: object) -> Answer:
        found = self._database.value(sql, *parameters)
        return (HTTPStatus.OK, found) if found else NOT_FOUND


def _parse(body: bytes, types: dict[str, type]) -> dict[str, Any]:
    """Lets through only the names in `types`, which makes them safe in SQL."""
    fields = json.loads(body)
    if not (fields and isinstance(fields, dict) and all(type(fields[name]) is types.get(name) for name in fields)):
        raise ValueError("send an object with any of " + ", ".join(f"{n} ({t.__name__})" for n, t in types.items()))
    return fields


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    products: Products

    def respond(self) -> None:
        try:
            status, answer = self._dispatch()
        except (ValueError, psycopg2.DataError) as error:
            status, answer = HTTPStatus.BAD_REQUEST, {"error": str(error)}
        except psycopg2.IntegrityError:
            status, answer = HTTPStatus.CONFLICT, {"error": "that ID is taken, or there is no such brand"}
        except psycopg2.Error:
            status, answer = HTTPStatus.SERVICE_UNAVAILABLE, {"error": "the database failed"}
        body = json.dumps(answer).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status == HTTPStatus.BAD_REQUEST:
            self.send_header("Connection", "close")  # the request's body may be unread
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def _dispatch(self) -> Answer:
        size = int(self.headers.get("Content-Length", "0"))
        if "Transfer-Encoding" in self.headers or not 0 <= size <= MAX_BODY_BYTES:
            raise ValueError(f"a body needs a Content-Length of at most {MAX_BODY_BYTES}")
        body = self.rfile.read(size)
        url = urlsplit(self.path)
        path = re.fullmatch(r"/(products|archive|brands)(?:/([0-9]+))?", url.path)
        if not path:
            return NOT_FOUND
        match self.command, path[1], path[2]:
            case "GET" | "HEAD", "products", None:
                return self.products.page(int(parse_qs(url.query).get("after", ["0"])[0]))
            case "POST", "products", None:
                return self.products.create(body)
            case "GET" | "HEAD", "products", str(key):
                return self.products.read(int(key))
            case "GET" | "HEAD", "archive", str(key):
                return self.products.read_even_hidden(int(key))
            case "PUT" | "PATCH", "products", str(key):
                return self.products.update(int(key), body)
            case "DELETE", "products", str(key):
                return self.products.delete(int(key))
            case "GET" | "HEAD", "brands", None:
                return self.products.brands()
            case "PUT" | "PATCH", "brands", str(key):
                return self.products.rename_brand(int(key), body)
        return HTTPStatus.METHOD_NOT_ALLOWED, {"error": "method not allowed"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=3000)
    parser.add_argument("--products", type=int, default=1_000_000, help="how many to generate if there is no table")
    options = parser.parse_args()
    exit_on_signals()
    Handler.products = Products(Database(os.environ["DATABASE_URL"]))
    Handler.products.prepare(options.products)
    ThreadingHTTPServer.request_queue_size = 256
    ThreadingHTTPServer((options.address, options.port), Handler).serve_forever()


if __name__ == "__main__":
    main()
