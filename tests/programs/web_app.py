"""A web app as a researcher writes one: it takes itself to be at /, and on port 7001 answers only to localhost."""

import asyncio
import hashlib

from tornado.web import Application, HTTPError, RequestHandler, stream_request_body
from tornado.websocket import WebSocketHandler

PAGE = """<!doctype html><html><head><meta charset="utf-8"><script src="/app.js" defer></script></head>
<body><ul></ul><a href="/moved">Next</a></body></html>"""
SCRIPT = """
const say = (text) => (document.querySelector("ul").appendChild(document.createElement("li")).textContent = text);
const echo = (target, options) => fetch(target, options).then((answer) => answer.text()).then(say);
echo("/echo", { method: "POST", body: "fetch" });
echo(new Request("/echo", { method: "POST", body: "request" }));
const older = new XMLHttpRequest();
older.open("POST", location.origin + "/echo");
older.onload = () => say(older.responseText);
older.send("xhr");
document.head.appendChild(document.createElement("script")).src = "/later.js";
new WebSocket(`ws://${location.host}/line`).onmessage = (event) => say(event.data);
new EventSource("/events").onmessage = (event) => say(event.data);
"""


class Checked(RequestHandler):
    def prepare(self):
        request = self.request
        is_strict = request.connection.stream.socket.getsockname()[1] == 7001
        own = f"http://{'localhost:7001' if is_strict else request.host}"
        if {f"http://{request.host}", request.headers.get("Origin", own)} != {own}:
            raise HTTPError(403)


class Text(Checked):
    def initialize(self, text, kind="text/html"):
        self.set_header("Content-Type", kind)
        self.text = text

    def get(self):
        self.write(self.text)


class Echo(Checked):
    def get(self):
        self.write(self.request.uri)

    def post(self):
        self.write(self.request.body)


class Moved(Checked):
    def get(self):
        self.redirect(f"http://{self.request.host}/echo?arrived")


class Line(Checked, WebSocketHandler):
    def open(self):
        self.write_message("websocket")


class Events(Checked):
    """It never ends, and says when its reader has left."""

    async def get(self):
        self.set_header("Content-Type", "text/event-stream")
        self.write("data: event\n\n")
        await self.flush()
        await asyncio.Event().wait()

    def on_connection_close(self):
        print("left", flush=True)


class Crash(Checked):
    async def get(self):
        self.write("The first half")
        await self.flush()
        self.detach().close()


@stream_request_body
class Upload(Checked):
    def prepare(self):
        super().prepare()
        self.digest = hashlib.sha1()

    def data_received(self, piece):
        self.digest.update(piece)

    def put(self):
        self.write(self.digest.hexdigest())


async def main():
    routes = [("/", Text, {"text": PAGE}), ("/app.js", Text, {"text": SCRIPT, "kind": "text/javascript"})]
    routes.append(("/later.js", Text, {"text": "say('script')", "kind": "text/javascript"}))
    routes += [(f"/{each.__name__.lower()}.*", each) for each in (Echo, Moved, Line, Events, Crash, Upload)]
    for port in (7000, 7001):
        Application(routes, log_function=id).listen(port, "127.0.0.1", max_body_size=2**32)
    print("up", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
