"""What the joined tables hold at each moment, and so which answers of the joined routes and the list are right.

The rows form GROUPS groups that do not refer to each other. One writer takes each group through versions 1, 2, 3 and so
on, and each version rewrites one row: it may move the row to another parent, delete it or bring it back. What it writes
follows from the group and the version. An answer names each row that it read, with the version that last wrote it.
"""

import functools
import random
from dataclasses import dataclass, field
from typing import Any

GROUPS = 8
STEADY_GROUP = GROUPS  # is never written
_IDS_PER_GROUP = 10
_FIRST_ID = -1000  # below the other keys of products


@dataclass(frozen=True)
class Table:
    rows: int  # in each group
    references: dict[str, str] = field(default_factory=dict)  # column: table
    version_column: str = "version"


TABLES = {
    "items": Table(4, {"brand_id": "brands", "category_id": "categories", "product_id": "products"}),
    "brands": Table(3, {"maker_id": "makers"}),
    "makers": Table(2),
    "item_tags": Table(5, {"item_id": "items", "tag_id": "tags"}),
    "tags": Table(3),
    "categories": Table(4, {"parent_id": "categories"}),  # a tree, with a cycle now and then
    "reviews": Table(3, {"item_id": "items"}),
    "products": Table(2, version_column="price"),  # the table that the faults alter, truncate and swap
}
_ROWS = [(name, number) for name, table in TABLES.items() for number in range(table.rows)]

ROUTES = {"joined": "upstream", "joined-direct": "postgres"}  # name: source
LIST = "brand-list"
DEPENDENCIES: dict[str, dict[str, str]] = {
    "brands": {"table": "brands", "column": "id", "from": "items.brand_id"},
    "makers": {"table": "makers", "column": "id", "from": "brands.maker_id"},
    "item_tags": {"table": "item_tags", "column": "item_id"},
    "tags": {"table": "tags", "column": "id", "from": "item_tags.tag_id"},
    "categories": {"table": "categories", "column": "id", "from": "items.category_id"},
    "ancestors": {"table": "categories", "column": "id", "from": "categories.parent_id"},
    "reviews": {"table": "reviews", "column": "item_id", "from": "items.id"},
    "products": {"table": "products", "column": "id", "from": "items.product_id"},
}
LIST_DEPENDENCIES = {"listed_brands": {"table": "brands"}, "listed_makers": {"table": "makers"}}
CAN_BE_LEFT_OUT = ("makers", "tags", "ancestors", "reviews", "products", "listed_makers")  # no other needs these

ITEM_QUERY = """
    WITH RECURSIVE item AS (SELECT * FROM items WHERE id = {0}),
      brand AS (SELECT * FROM brands WHERE id IN (SELECT brand_id FROM item)),
      link AS (SELECT * FROM item_tags WHERE item_id IN (SELECT id FROM item)),
      path AS (SELECT * FROM categories WHERE id IN (SELECT category_id FROM item)
               UNION SELECT categories.* FROM categories JOIN path ON categories.id = path.parent_id)
    SELECT json_object_agg(kind || ' ' || id, version) FROM (
      SELECT 'items' AS kind, id, version FROM item
      UNION ALL SELECT 'brands', id, version FROM brand
      UNION ALL SELECT 'makers', id, version FROM makers WHERE id IN (SELECT maker_id FROM brand)
      UNION ALL SELECT 'item_tags', id, version FROM link
      UNION ALL SELECT 'tags', id, version FROM tags WHERE id IN (SELECT tag_id FROM link)
      UNION ALL SELECT 'categories', id, version FROM path
      UNION ALL SELECT 'reviews', id, version FROM reviews WHERE item_id IN (SELECT id FROM item)
      UNION ALL SELECT 'products', id, price FROM products WHERE id IN (SELECT product_id FROM item)) found
    HAVING count(*) > 0
"""
LIST_QUERY = f"""
    SELECT coalesce(json_object_agg(kind || ' ' || id, version), '{{}}') FROM (
      SELECT 'brands' AS kind, id, version FROM brands UNION ALL SELECT 'makers', id, version FROM makers) found
    WHERE ({_FIRST_ID} - id) / {_IDS_PER_GROUP} = %s
"""

Row = dict[str, int | None]
Answer = dict[str, Any] | None  # None: 404


def id_of(group: int, number: int) -> int:
    return _FIRST_ID - group * _IDS_PER_GROUP - number


@functools.lru_cache(maxsize=4096)
def _written(group: int, version: int) -> Row | None:
    """The row as that version leaves it. Versions up to 0 make the first state, in which no row is missing."""
    name, number = _ROWS[version % len(_ROWS)]
    chance = random.Random(f"{group} {version}")
    if version > 0 and chance.random() < 0.15:
        return None
    row: Row = {"id": id_of(group, number), TABLES[name].version_column: version}
    for column, parent in TABLES[name].references.items():
        row[column] = None if chance.random() < 0.15 else id_of(group, chance.randrange(TABLES[parent].rows))
    return row


@functools.lru_cache(maxsize=256)
def _state(group: int, version: int) -> dict[str, list[Row]]:
    state: dict[str, list[Row]] = {name: [] for name in TABLES}
    for earlier in range(version - len(_ROWS) + 1, version + 1):
        if row := _written(group, earlier):
            state[_ROWS[earlier % len(_ROWS)][0]].append(row)
    return state


def _answer(rows: dict[str, list[Row]]) -> dict[str, Any]:
    return {f"{name} {row['id']}": row[TABLES[name].version_column] for name in rows for row in rows[name]}


@functools.lru_cache(maxsize=1024)
def item_at(group: int, version: int, key: int) -> Answer:
    state = _state(group, version)

    def joined(name: str, column: str, rows: list[Row], their_column: str) -> list[Row]:
        values = {row[their_column] for row in rows} - {None}
        return [row for row in state[name] if row[column] in values]

    items = [row for row in state["items"] if row["id"] == key]
    brands = joined("brands", "id", items, "brand_id")
    links = joined("item_tags", "item_id", items, "id")
    path = joined("categories", "id", items, "category_id")
    for _ in range(TABLES["categories"].rows):
        path += joined("categories", "id", path, "parent_id")
    rows = {
        "items": items,
        "brands": brands,
        "makers": joined("makers", "id", brands, "maker_id"),
        "item_tags": links,
        "tags": joined("tags", "id", links, "tag_id"),
        "categories": path,
        "reviews": joined("reviews", "item_id", items, "id"),
        "products": joined("products", "id", items, "product_id"),
    }
    return _answer(rows) or None


def list_at(group: int, version: int) -> Answer:
    return _answer({name: _state(group, version)[name] for name in ("brands", "makers")})


def reach(group: int, version: int) -> str:
    """Statements that bring a group from the version before to this one, whether or not an earlier attempt did."""
    name, number = _ROWS[version % len(_ROWS)]
    own = f"id = {id_of(group, number)}"
    row = _written(group, version)
    if row is None:
        return f"DELETE FROM {name} WHERE {own}"
    columns, values = ", ".join(row), ", ".join("NULL" if value is None else str(value) for value in row.values())
    return f"""
        UPDATE {name} SET ({columns}) = ({values}) WHERE {own};
        INSERT INTO {name} ({columns}) SELECT {values} WHERE NOT EXISTS (SELECT FROM {name} WHERE {own})
    """


def schema() -> str:
    """Needs products. There are no foreign keys, so that a parent may be missing."""
    statements = []
    for name, table in TABLES.items():
        if name != "products":
            references = "".join(f", {column} bigint" for column in table.references)
            statements.append(f"CREATE TABLE {name} (id bigint PRIMARY KEY, version bigint NOT NULL{references})")
    statements += [reach(group, -age) for group in range(GROUPS + 1) for age in range(len(_ROWS))]
    return ";".join(statements)
