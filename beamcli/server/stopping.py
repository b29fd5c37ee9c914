"""A server that stops by a deadline."""

import asyncio
import socket

import uvicorn


class Server(uvicorn.Server):
    """uvicorn's own deadline cancels requests, and then waits for ever to tell their clients so."""

    def __init__(self, config: uvicorn.Config, stop_timeout: int) -> None:
        super().__init__(config)
        self._stop_timeout = stop_timeout

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(self._stop_timeout, self._hang_up)
        await super().shutdown(sockets)

    def _hang_up(self) -> None:
        """Each request then ends as it does when its client leaves."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()
