"""The shop's routes. Usage: python app.py [PORT]"""

import json
import os
import sys
import threading
import time
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jwt
from standardwebhooks import Webhook, WebhookVerificationError

import outbox
import shop

HERE = Path(__file__).parent
SEQLINE_URL = os.environ["SEQLINE_URL"]
API_KEY = os.environ["SEQLINE_API_KEY"]
TOKEN_SECRET = os.environ["SEQLINE_TOKEN_SECRET"]
WEBHOOK = Webhook(tomllib.loads((HERE / "seqline.toml").read_text())["webhooks"][0]["secret"])


def token_for(user: str) -> str:
    grants = {"subscribe": ["sales"], "publish": ["remarks"]}
    return jwt.encode({"sub": user, "iat": time.time(), "exp": time.time() + 3600, "seqline": grants}, TOKEN_SECRET)


class Routes(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        match self.path:
            case "/":
                page = (HERE / "dashboard.html").read_text(encoding="utf-8")
                self.answer(200, page.replace("SEQLINE_URL", SEQLINE_URL), "text/html")
            case "/token":
                # Your own login goes here. This one takes everybody for the manager.
                self.answer(200, token_for("manager"), "text/plain")
            case "/sales":
                self.answer(200, json.dumps(shop.snapshot()))
            case "/remarks":
                self.answer(200, json.dumps(shop.remarks()))
            case _:
                self.answer(404)

    def do_POST(self) -> None:
        match self.path.split("/")[1:]:
            case ["sales", product] if product in shop.PRODUCTS:
                shop.sell(product)
                self.answer(204)
            case ["webhook"]:
                self.take_webhook()
            case _:
                self.answer(404)

    def take_webhook(self) -> None:
        try:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            event = WEBHOOK.verify(body, dict(self.headers.items()))
        except (WebhookVerificationError, ValueError):
            self.answer(403)
            return
        if event["type"] == "messages":
            shop.keep_remarks(event["messages"])
        self.answer(204)

    def answer(self, status: int, body: str = "", content_type: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.end_headers()
        self.wfile.write(body.encode())


if __name__ == "__main__":
    shop.create_tables()
    threading.Thread(target=outbox.relay, args=(SEQLINE_URL, API_KEY), daemon=True).start()
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000), Routes)
    print(f"The dashboard is at http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
