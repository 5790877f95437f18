"""Moves the rows of the outbox table to Seqline, once each and in order."""

import json
import logging
import time
from urllib.request import Request, urlopen

from shop import transaction

IDLE_S = 0.1
AFTER_FAULT_S = 1

log = logging.getLogger("outbox")


def relay(url: str, api_key: str) -> None:
    while True:
        try:
            if not publish_oldest(url, api_key):
                time.sleep(IDLE_S)
        except Exception as fault:  # noqa: BLE001 - whatever it was, the rows are still there
            log.warning("the outbox waits: %s", fault)
            time.sleep(AFTER_FAULT_S)


def publish_oldest(url: str, api_key: str) -> bool:
    """Says whether there were any. A row goes only once it is answered, and its id makes a repeat harmless."""
    with transaction() as db:
        rows = db.execute("SELECT id, channel, data FROM outbox ORDER BY position LIMIT 100").fetchall()
    if not rows:
        return False

    messages = [{"id": key, "channel": channel, "data": json.loads(data)} for key, channel, data in rows]
    headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}
    request = Request(f"{url}/v1/publish", json.dumps({"messages": messages}).encode(), headers)
    with urlopen(request, timeout=10) as response:
        results = json.load(response)["results"]

    held_back = None
    with transaction() as db:
        for result in results:
            error = result.get("error")
            if error and error["retry"]:
                held_back = error["message"]
                continue
            if error:
                log.error("message %s can never be published: %s", result["id"], error["message"])
            db.execute("DELETE FROM outbox WHERE id = ?", [result["id"]])
    if held_back:
        raise RuntimeError(held_back)
    return True
