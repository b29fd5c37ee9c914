"""/v1/models, which has the server's one model."""

import time
from typing import Any

from fastapi import HTTPException, Request

from beamcli.server.guard import check_key
from beamcli.server.service import Service


class Models:
    def __init__(self, service: Service) -> None:
        self._server, self._name = service.server, service.name
        self._record = {"id": self._name, "object": "model", "owned_by": "beamcli"}
        self._created = int(time.time())

    async def listed(self, request: Request) -> dict[str, Any]:
        return {"object": "list", "data": [await self.one(request)]}

    async def one(self, request: Request) -> dict[str, Any]:
        check_key(self._server, request)
        if request.path_params.get("name", self._name) != self._name:
            raise HTTPException(404, f"this server's only model is {self._name}")
        return {**self._record, "created": self._created}
