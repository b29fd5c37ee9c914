"""`beamcli serve`."""

from typing import Annotated

from beamcli.cli import flags
from beamcli.cli.command import Call
from beamcli.cli.config import Config
from beamcli.cli.decode import settled_search
from beamcli.cli.flags import Flags
from beamcli.options import DecodeOptions, ModelOptions
from beamcli.server.options import ServerOptions
from beamcli.server.run import listen, serve_on


def serve(
    call: Call,
    server: ServerOptions,
    where: ModelOptions,
    options: Annotated[DecodeOptions, Flags(DecodeOptions, but=["on_error"])],
    encoding: str = flags.IDLE_ENCODING,
    config: Config = None,
) -> None:
    """Keep a model loaded behind an HTTP API and a web page. Search flags set its defaults."""
    with listen(server) as listener:  # before the wait for the model
        serve_on(listener, server, *settled_search(call, where, options))
