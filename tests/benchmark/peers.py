"""The MCP gateways that Lango is compared with: a FastMCP proxy, and one that the user runs."""

import time
from dataclasses import dataclass
from http import HTTPStatus

from . import HERE, BenchError, nginx, programs, say
from .catalog import Json
from .client import PROTOCOL, connect
from .load import MANY, Contender
from .processes import Process, free_port, pinned, serving
from .rig import Rig

FASTMCP, PEER = "fastmcp", "peer"
PEER_READY_WITHIN_S = 60
HELLO: Json = {"protocolVersion": PROTOCOL, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}


@dataclass(frozen=True)
class Peer:
    url: str
    token: str
    pid: int | None = None
    tool_prefix: str = ""


def start_fastmcp(rig: Rig) -> Contender:
    folder, port = rig.folder / FASTMCP, free_port()
    folder.mkdir()
    script, upstream = HERE / "fastmcp_proxy.py", nginx.url(rig.upstream, FASTMCP)
    # Isolated, or this folder's modules would hide the libraries of the same names.
    command = pinned(rig.machine.gateway_core, [programs.fastmcp_python(), "-I", script, upstream, str(port)])
    server = rig.keep(serving(FASTMCP, [*command, folder / "token"], port, folder))
    with connect(server.mcp_url) as client:
        if client.mcp("not-a-token", "initialize", HELLO).status != HTTPStatus.UNAUTHORIZED:
            raise BenchError("the FastMCP proxy does not check tokens")
    return _contender(Peer(server.mcp_url, (folder / "token").read_text(), server.pid))


def meet(rig: Rig, peer: Peer) -> Contender:
    """The peer was started before its upstream, so it may need a while to connect."""
    say(f"waiting for {peer.url} to serve the tools of {nginx.url(rig.upstream, PEER)}")
    deadline = time.monotonic() + PEER_READY_WITHIN_S
    while True:
        try:
            return _contender(peer)
        except BenchError:
            if time.monotonic() > deadline:
                raise
        time.sleep(1)


def check_forwarded(rig: Rig, name: str, contender: Contender) -> None:
    """A gateway with a cache, or with some other upstream, would look fast for nothing."""
    counts, acknowledged = nginx.counts(rig.upstream, name), contender.tally
    if counts.payments < acknowledged.payments or counts.reads < acknowledged.calls - acknowledged.payments:
        raise BenchError(f"{name} answered {acknowledged}, but {nginx.url(rig.upstream, name)} had {counts}")


def _contender(peer: Peer) -> Contender:
    sessions = [session for _ in range(MANY) if (session := _open_session(peer))]
    processes = [Process(peer.pid)] if peer.pid else []
    return Contender("peer", [peer.url], processes, peer.token, sessions=sessions, tool_prefix=peer.tool_prefix)


def _open_session(peer: Peer) -> str | None:
    """None from a gateway that keeps no sessions."""
    with connect(peer.url) as client:
        welcome = client.mcp(peer.token, "initialize", HELLO)
        if welcome.status != HTTPStatus.OK:
            raise BenchError(f"{peer.url} refused `initialize`; is BENCH_PEER_TOKEN right? {welcome}")
        session = welcome.headers.get("Mcp-Session-Id")
        client.mcp(peer.token, "notifications/initialized", {}, session)
        tools = client.mcp(peer.token, "tools/list", {}, session)
        if f'"{peer.tool_prefix}pay"' not in tools.text:
            raise BenchError(f"{peer.url} lists no tool {peer.tool_prefix}pay; does it need --peer-prefix? {tools}")
        return session
