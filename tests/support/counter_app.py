"""A web app that keeps a number on its server. Usage: python counter_app.py PORT."""

import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = b"""<button onclick="fetch('/add', {method: 'POST'})">Add</button>
<button onclick="fetch('/slow', {method: 'POST'})">Slow</button>
<button onclick="fetch('/busy')">Busy</button>
<button onclick="fetch('/late').then(() => (window.late = 1))">Late</button>
<button onclick="fetch('/hang')">Hang</button>
<script>if (location.hash) fetch("/hang", {method: "POST"})</script>"""
DELAYS = {"/slow": 1.5, "/late": 1.5, "/hang": 60}
count = 0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(DELAYS.get(self.path, 0))
        bodies = {"/count": str(count).encode(), "/cookie": self.headers.get("cookie", "").encode()}
        self.answer(503 if self.path == "/busy" else 200, bodies.get(self.path, PAGE))

    def do_POST(self):
        global count
        time.sleep(DELAYS.get(self.path, 0))
        count = 0 if self.path == "/reset" else count + 1
        self.answer(200, b"")

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "text/html")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
