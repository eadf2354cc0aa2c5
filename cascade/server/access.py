"""Who may use the server, and how much they may send."""

import ipaddress
import json
import secrets
from typing import Any

from fastapi import HTTPException, Request

from cascade.errors import CascadeError

MAX_BODY_BYTES = 4 << 20


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def require_key_to_bind(host: str, api_key: str | None) -> None:
    if not api_key and not is_loopback(host):
        raise CascadeError(f"binding to {host!r} needs an API key: set CASCADE_API_KEY, or give --api-key")


def authorise(request: Request, api_key: str | None) -> None:
    if api_key:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode("latin-1"), api_key.encode()):
            raise HTTPException(401, "the API key is missing or wrong", {"WWW-Authenticate": "Bearer"})
        return
    # A web page can reach loopback through a name of its own, or post to it blindly. Both show in the headers.
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if not all(is_loopback(_name(place)) for place in ([host, origin.partition("//")[2]] if origin else [host])):
        raise HTTPException(403, "without an API key, the Host and any Origin must be loopback")


def _name(authority: str) -> str:
    return authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]


async def read_json(request: Request) -> Any:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"a body may have at most {MAX_BODY_BYTES >> 20} MiB")
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise CascadeError(f"the body is not valid JSON: {getattr(error, 'msg', type(error).__name__)}") from None
