"""A real server on loopback, in a thread of this process."""

import http.client
import json
import threading
import time
from contextlib import closing, contextmanager

import uvicorn

from beamcli import DecodeOptions, ServerOptions
from beamcli.server.app import make_app
from beamcli.server.run import listen


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def send(self, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection

    def __call__(self, path, body=None, **headers):
        """-> the status and the answer"""
        with closing(self.send(path, body, **headers)) as connection:
            response = connection.getresponse()
            return response.status, json.load(response)

    def wait_for_lines(self, count):
        until(lambda: self("/health")[1]["lines"] == count)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def serving(decoder, defaults=None, **options):
    options = ServerOptions(**{"port": 0} | options)
    app = make_app(decoder, options, defaults or DecodeOptions())
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none"))
    with listen(options) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Client(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()
