"""Runs the unmodified mpesa-mcp in its live mode, with the fake provider as its only way out."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .processes import TOOLS, serving
from .provider import Provider

PROGRAM = TOOLS / "main/bin/mpesa-mcp"
SERVER_CAP_KES = 5_000

CREDENTIALS = {
    "MPESA_CONSUMER_KEY": "marker-consumer-key",
    "MPESA_CONSUMER_SECRET": "marker-consumer-secret",
    "MPESA_PASSKEY": "marker-passkey",
    "MPESA_SECURITY_CREDENTIAL": "marker-security-credential",
    "AT_API_KEY": "marker-api-key",
}


def variables(provider: Provider) -> dict[str, str]:
    return {
        "HTTPS_PROXY": provider.url,
        "HTTP_PROXY": provider.url,
        "REQUESTS_CA_BUNDLE": str(provider.ca_file),
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "MPESA_SANDBOX": "false",
        "MPESA_SHORTCODE": "600100",
        "MPESA_INITIATOR_NAME": "operator",
        "MPESA_CALLBACK_URL": "https://shop.example/mpesa",
        "MPESA_MAX_AMOUNT_KES": str(SERVER_CAP_KES),
        # The server's own budget would add up across the tests that share it.
        "MPESA_SESSION_BUDGET_KES": "unlimited",
        "AT_USERNAME": "duka",
        **CREDENTIALS,
    }


@contextmanager
def over_http(provider: Provider, folder: Path, kind: str = "http") -> Iterator[str]:
    """Yields the URL of a server that speaks Streamable HTTP, or HTTP+SSE if `kind` is "sse"."""
    transport = {"FASTMCP_TRANSPORT": kind, "FASTMCP_HOST": "127.0.0.1", "FASTMCP_PORT": "0"}
    with serving([PROGRAM], variables(provider) | transport, folder / "mpesa-mcp.log") as server:
        origin = server.announced(r"Uvicorn running on (http://127\.0\.0\.1:\d+)\s")
        yield origin + ("/sse" if kind == "sse" else "/mcp")
