"""The table of products that the tests, the demo and the benchmarks guard."""

from testbed.postgres import Database

ROUTE = {"path": "/products/{id}", "table": "products", "column": "id"}
ABSENT_PATH = "/products/987654321987"

_JSON = "SELECT json_build_object('id', id, 'name', name, 'price', price) FROM products WHERE id = "
QUERY = _JSON + "$1"  # for a route whose source is postgres


def create_products(database: Database, count: int) -> None:
    """Product n, for n from 1 to `count`, is named "Product n" and has the price n % 10000."""
    database.execute(
        """
        CREATE TABLE products (
          id bigint NOT NULL,
          name text NOT NULL DEFAULT 'New product',
          price integer NOT NULL DEFAULT 0,
          hidden boolean NOT NULL DEFAULT false);
        INSERT INTO products SELECT n, 'Product ' || n, n %% 10000 FROM generate_series(1, %s) n;
        ALTER TABLE products ADD PRIMARY KEY (id);
        ANALYZE products
        """,
        count,
    )


def read_product(database: Database, key: int) -> object:
    """None if the product is absent or hidden."""
    return database.value(_JSON + "%s AND NOT hidden", key)
