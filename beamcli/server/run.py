"""Starting a server."""

import logging
import socket
from importlib.util import find_spec

from beamcli.api import Decoder
from beamcli.errors import UsageError
from beamcli.options import DecodeOptions
from beamcli.server.options import ServerOptions

log = logging.getLogger(__name__)


def serve(
    decoder: Decoder, server: ServerOptions | None = None, defaults: DecodeOptions | None = None
) -> None:
    """Answer requests until Ctrl-C or SIGTERM, and then give the running ones time to finish."""
    server = server or ServerOptions()
    with listen(server) as listener:
        serve_on(listener, server, decoder, defaults or DecodeOptions())


def listen(server: ServerOptions) -> socket.socket:
    for name in "fastapi", "uvicorn", "python_multipart":
        if not find_spec(name):
            raise UsageError(
                f'serve needs {name}; in beamcli\'s folder, run: pip install ".[serve]"'
            )
    family = socket.AF_INET6 if ":" in server.host else socket.AF_INET
    try:
        listener = socket.create_server((server.host, server.port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise UsageError(
            f"cannot listen on {server.host}, port {server.port}: {cause}; see --host and --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms
    return listener


def serve_on(
    listener: socket.socket, server: ServerOptions, decoder: Decoder, defaults: DecodeOptions
) -> None:
    import uvicorn

    from beamcli.server.app import make_app
    from beamcli.server.stopping import Server

    app = make_app(decoder, server, defaults)
    host = f"[{server.host}]" if ":" in server.host else server.host
    log.info("listening on http://%s:%d", host, listener.getsockname()[1])
    config = uvicorn.Config(
        app,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
    )
    Server(config, server.stop_timeout).run([listener])
