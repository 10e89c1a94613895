"""A chat endpoint on loopback whose answers and faults a test chooses."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def chat_endpoint(answer):
    """Yields its URL and the requests so far. `answer` takes a request, and gives text, a status or an error."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request |= {"key": self.headers["Authorization"], "asked": json.loads(request["messages"][-1]["content"])}
            requests.append(request)
            said = answer(request)
            if isinstance(said, dict):
                status, reply = 400, {"error": said}
            else:
                status, reply = said if isinstance(said, int) else 200, {"choices": [{"message": {"content": said}}]}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
