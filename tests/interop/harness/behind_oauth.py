"""Serves mpesa-mcp behind the Python SDK's OAuth server, which registers any client and consents at once."""

import importlib
import socket

import uvicorn
from fastmcp.server.auth.providers import in_memory
from mcp.server.auth.settings import ClientRegistrationOptions

# Short, so that a test sees a refresh.
TOKEN_LIFETIME_S = 8


def main() -> None:
    in_memory.DEFAULT_ACCESS_TOKEN_EXPIRY_SECONDS = TOKEN_LIFETIME_S
    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = importlib.import_module("mpesa_mcp.server").mcp
    registration = ClientRegistrationOptions(enabled=True, valid_scopes=["pay"])
    server.auth = in_memory.InMemoryOAuthProvider(
        base_url=origin, client_registration_options=registration, required_scopes=["pay"]
    )
    print(f"Serving {origin}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(server.http_app(), timeout_graceful_shutdown=1)).run([listener])


if __name__ == "__main__":
    main()
