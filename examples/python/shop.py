"""The shop's own database."""

import json
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

PRODUCTS = ("coffee", "tea", "cocoa")

TABLES = (
    "sales (number INTEGER PRIMARY KEY AUTOINCREMENT, product TEXT NOT NULL)",
    "outbox (position INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, channel TEXT NOT NULL, data TEXT NOT NULL)",
    "remarks (channel TEXT, cursor TEXT, data TEXT NOT NULL, UNIQUE (channel, cursor))",
)


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect("shop.db")) as db, db:
        db.execute("BEGIN IMMEDIATE")
        yield db


def create_tables() -> None:
    with transaction() as db:
        for table in TABLES:
            db.execute(f"CREATE TABLE IF NOT EXISTS {table}")


def sell(product: str) -> None:
    """The sale and the news of it are committed together, so there is never one without the other."""
    with transaction() as db:
        number = db.execute("INSERT INTO sales (product) VALUES (?)", [product]).lastrowid
        data = json.dumps({"number": number, "product": product})
        db.execute("INSERT INTO outbox (id, channel, data) VALUES (?, 'sales', ?)", [uuid.uuid4().hex, data])


def snapshot() -> dict[str, Any]:
    """`through` tells a page which sales are counted already, since their news may be yet to come."""
    with transaction() as db:
        sold = dict(db.execute("SELECT product, count(*) FROM sales GROUP BY product"))
        [through] = db.execute("SELECT coalesce(max(number), 0) FROM sales").fetchone()
    return {"sold": {product: sold.get(product, 0) for product in PRODUCTS}, "through": through}


def keep_remarks(messages: list[dict[str, Any]]) -> None:
    """A webhook may bring a message twice, and the unique key drops the second."""
    with transaction() as db:
        for message in messages:
            if "kind" not in message:
                row = [message["channel"], message["cursor"], json.dumps(message["data"])]
                db.execute("INSERT OR IGNORE INTO remarks VALUES (?, ?, ?)", row)
            elif message["kind"] == "erase":
                key = [message["channel"], message["target"]]
                db.execute("DELETE FROM remarks WHERE channel = ? AND cursor = ?", key)


def remarks() -> list[Any]:
    with transaction() as db:
        return [json.loads(data) for [data] in db.execute("SELECT data FROM remarks ORDER BY rowid")]
