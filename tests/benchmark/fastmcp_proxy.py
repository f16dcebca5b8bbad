"""A FastMCP proxy at its fastest: it checks an RS256 token, and shares one session with the upstream.

It runs in a virtualenv of its own. Arguments: the upstream's URL, the port, and the file to write a token to.
"""

import asyncio
import sys
from pathlib import Path

from fastmcp import Client
from fastmcp.server import create_proxy
from fastmcp.server.auth.providers.jwt import JWTVerifier, RSAKeyPair
from starlette.requests import Request
from starlette.responses import Response

ISSUER, AUDIENCE = "https://issuer.invalid", "bench"


async def ready(_: Request) -> Response:
    return Response()


async def serve(upstream: str, port: int, token_file: Path) -> None:
    keys = RSAKeyPair.generate()
    token_file.write_text(keys.create_token(issuer=ISSUER, audience=AUDIENCE, expires_in_seconds=24 * 3600))
    async with Client(upstream) as client:
        proxy = create_proxy(client, auth=JWTVerifier(public_key=keys.public_key, issuer=ISSUER, audience=AUDIENCE))
        proxy.custom_route("/readyz", methods=["GET"])(ready)
        await proxy.run_http_async(
            show_banner=False, host="127.0.0.1", port=port, json_response=True, log_level="warning"
        )


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])))
