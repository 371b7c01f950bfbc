"""A loopback server with vLLM's chat, LoRA and weight routes."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "fake-model"


def completion(text, **changes):
    choice = {
        "message": {"role": "assistant", "content": text},
        "finish_reason": "stop",
        "token_ids": [7, 8],
        "logprobs": {"content": [{"token": f"token_id:{n}", "logprob": -0.5} for n in (7, 8)]},
    }
    return 200, {"choices": [choice | changes], "prompt_token_ids": [1, 2, 3]}


def error(status, message):
    return status, {"error": {"message": message, "code": status}}


def by_seed(request):
    """Right for half of all seeds."""
    return completion("type a" if request["seed"] % 2 else "type b")


class FakeVllm(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reply = by_seed
        """For episodes' requests. Probes carry no seed."""
        self.outage = None
        """An answer for every request."""
        self.lora = True
        self.adapters = {}
        self.requests = []
        self.authorization = None
        self.probe = completion("Hi")
        self.label = "default"
        self.paused = self.corrupt = False
        self.control = []
        self.closed = threading.Event()
        self.on_reload = lambda path: (200, {})

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def hang(self):
        """Accept a request and never answer it."""
        self.closed.wait()
        raise ConnectionError

    def answer(self, path, body):
        if self.outage:
            return self.outage
        if path == "/v1/chat/completions":
            if body["model"] not in (MODEL, *self.adapters):
                return error(404, f"The model `{body['model']}` does not exist.")
            if "seed" not in body and not self.paused:
                return self._labelled(*self.probe)
            self.requests.append(body)
            return self._generate(body)
        if not path.startswith("/v1/"):
            return self._steer(path.partition("?")[0], body)
        if not self.lora:
            return 404, {"detail": "Not Found"}
        if "lora_name" not in body:
            return error(400, "lora_name is required")
        if path == "/v1/unload_lora_adapter":
            return (200, "Success") if self.adapters.pop(body["lora_name"], 0) else error(404, "?")
        if body["lora_name"] in self.adapters:
            return error(400, "The lora adapter has already been loaded.")
        self.adapters[body["lora_name"]] = body["lora_path"]
        return 200, "Success"

    def _generate(self, body):
        assert not self.corrupt or self.paused, "this request would kill the engine"
        if self.paused:
            return error(503, "Generation is paused")
        return self._labelled(*self.reply(body))

    def _labelled(self, status, reply):
        if status == 200 and isinstance(reply, dict):
            reply["choices"][0]["weight_versions"] = [{"version": self.label}]
        return status, reply

    def _steer(self, path, body):
        if path == "/collective_rpc" and "method" not in body:
            return error(400, "Missing 'method' in request body")
        self.control.append(path)
        if path in ("/pause", "/resume"):
            self.paused = path == "/pause"
        elif path == "/update_weight_version":
            self.label = body["new_version"]
        elif path == "/collective_rpc":
            answer = self.on_reload(body["kwargs"]["weights_path"])
            self.corrupt = answer[0] != 200
            return answer
        return 200, {"version": "0.35.0"}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # a cancelled client
            body = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "{}")
            self.server.authorization = self.headers["authorization"]
            status, reply = self.server.answer(self.path, body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass
