"""Where a server listens, whom it answers, and its limits."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass

from beamcli.declaration import Options, option
from beamcli.errors import UsageError
from beamcli.options import MAX_BEAM

KEY_VARIABLE = "BEAMCLI_API_KEY"
MAX_BODY_BYTES, MAX_UPLOAD_BYTES = 1 << 20, 24 << 20
MAX_LINES, MAX_CHARACTERS = 256, 10_000  # of a request, and of any text in it
MAX_ENTRIES = 100  # of a list in an option, and of a source's targets
MAX_REQUESTS, BODY_SECONDS = 256, 30  # at once, and for one to arrive


def as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = as_address(host)
    return address.is_loopback if address else host == "localhost"


# fmt: off
@dataclass(frozen=True, kw_only=True)
class ServerOptions(Options):
    host: str = option(
        "127.0.0.1", "The address to listen on. Any but a loopback address needs --api-key.",
        metavar="ADDRESS")
    port: int = option(8000, "The port to listen on. 0 picks a free one.", least=0, most=65535)
    api_key: str | None = option(
        None, f"Requests must bring this key. Setting ${KEY_VARIABLE} keeps it out of the list of "
        "processes.", metavar="KEY", envvar=KEY_VARIABLE)
    allow_host: Sequence[str] | None = option(
        None, "Also answer requests for this host name, as from a proxy. It needs --api-key. "
        "Repeat the flag for more.", metavar="NAME")
    allow_origin: Sequence[str] | None = option(
        None, "Let the pages of this site call the server, as in https://example.org. Repeat the "
        "flag for more.", metavar="URL")
    languages: str | None = option(
        None, "The languages that /translate offers, as in en:de. Default: found from the model or "
        "its prompt.", metavar="FROM:TO")
    max_beam: int = option(64, "The widest beam that a request may ask for.", most=MAX_BEAM)
    max_queue: int = option(
        2048, "The most sentences that may be waiting or running. Further requests get status 503.")
    stop_timeout: int = option(
        20, "How long accepted requests have to finish after SIGTERM or Ctrl-C.", least=0,
        metavar="SECONDS")
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.api_key and (self.allow_host or not is_loopback(self.host)):
            flag = "--allow-host" if self.allow_host else f"--host {self.host}"
            raise UsageError(
                f"{flag} opens the server to other machines; set ${KEY_VARIABLE} or --api-key"
            )
        if self.languages is not None and not re.fullmatch(r"[\w-]+:[\w-]+", self.languages):
            raise UsageError(f"--languages must be like en:de, not {self.languages!r}")
        for origin in self.allow_origin or ():
            if not re.fullmatch(r"[\w-]+://[^/\s*]+", origin):
                raise UsageError(f"--allow-origin must be like https://example.org, not {origin!r}")
