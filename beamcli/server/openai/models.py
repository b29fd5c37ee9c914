"""/v1/models, which has the server's one model."""

import time
from typing import Any

from fastapi import HTTPException, Request

from beamcli.server.service import Service


class Models:
    def __init__(self, service: Service) -> None:
        self._name, self._created = service.name, int(time.time())

    async def listed(self, request: Request) -> dict[str, Any]:
        return {"object": "list", "data": [await self.one(request)]}

    async def one(self, request: Request) -> dict[str, Any]:
        if request.path_params.get("name", self._name) != self._name:
            raise HTTPException(404, f"this server's only model is {self._name}")
        return {
            "id": self._name,
            "object": "model",
            "owned_by": "beamcli",
            "created": self._created,
        }
