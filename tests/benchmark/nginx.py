"""Runs nginx in its two parts: the upstream that all contenders share, and the plain proxy."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from . import HERE
from .catalog import LARGE, SHAPES, SMALL, WORKING, Catalog
from .processes import LOOPBACK, Server, free_port, pinned, serving
from .programs import NGINX_MODULES

# Without a master there is one process, which is the worker: one pid to measure and to stop.
# nginx would otherwise close each connection after 1,000 requests.
CONFIG = """\
{modules}
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    keepalive_requests 1000000000;
    keepalive_timeout 1h;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    {http}
    server {{
        listen {host}:{port};
        location = /readyz {{ return 200; }}
        {locations}
    }}
}}
"""


@dataclass(frozen=True)
class Counts:
    """What the upstream has had from one caller."""

    reads: int
    payments: int
    polls: int
    callbacks_owed: int


def upstream(program: Path, core: int, folder: Path, port: int) -> AbstractContextManager[Server]:
    folder.mkdir()
    loads = []
    for catalog in (SMALL, LARGE, WORKING, SHAPES):
        path = folder / f"{catalog.name}.json"
        path.write_text(json.dumps({"tools": catalog.tools()}))
        loads.append(f'upstream.load_catalog("{catalog.name}", [[{path}]])')
    modules = "".join(f"load_module {NGINX_MODULES / name}_module.so;" for name in ("ndk_http", "ngx_http_lua"))
    http = f"init_by_lua_block {{ upstream = dofile([[{HERE / 'upstream.lua'}]]) {' '.join(loads)} }}"
    locations = """
        location ~ ^/mcp/([^/]+)/([^/]+)$ { content_by_lua_block { upstream.mcp(ngx.var[1], ngx.var[2]) } }
        location ~ ^/counts/([^/]+)$ { content_by_lua_block { upstream.counts(ngx.var[1]) } }
        location ~ ^/callbacks/([^/]+)$ { content_by_lua_block { upstream.take_callbacks(ngx.var[1]) } }
    """
    return _run("upstream", program, core, folder, port, modules=modules, http=http, locations=locations)


def endpoint(caller: str, catalog: Catalog) -> str:
    """Each caller has a path of its own on the upstream, so that its payments are counted apart."""
    return f"/mcp/{caller}/{catalog.name}"


def url(upstream: Server, caller: str, catalog: Catalog = SMALL) -> str:
    return f"http://{LOOPBACK}:{upstream.port}{endpoint(caller, catalog)}"


def counts(upstream: Server, caller: str) -> Counts:
    return Counts(**json.loads(upstream.get(f"/counts/{caller}")))


def take_callbacks(upstream: Server, caller: str) -> dict[str, int]:
    """The amount of each payout that has had no callback yet, by its reference. Each is returned once."""
    owed: dict[str, int] = json.loads(upstream.get(f"/callbacks/{caller}"))
    return owed


def proxy(program: Path, core: int, folder: Path, upstream: Server) -> AbstractContextManager[Server]:
    folder.mkdir()
    http = f"upstream shared {{ server {LOOPBACK}:{upstream.port}; keepalive 64; keepalive_requests 1000000000; }}"
    locations = f"""
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        location = /mcp {{ proxy_pass http://shared{endpoint("nginx", SMALL)}; }}
        location = /mcp/working {{ proxy_pass http://shared{endpoint("nginx-working", WORKING)}; }}
    """
    return _run("nginx", program, core, folder, free_port(), modules="", http=http, locations=locations)


def _run(name: str, program: Path, core: int, folder: Path, port: int, **parts: str) -> AbstractContextManager[Server]:
    config = folder / "nginx.conf"
    config.write_text(CONFIG.format(host=LOOPBACK, port=port, **parts))
    return serving(name, pinned(core, [program, "-p", folder, "-c", config, "-e", "stderr"]), port, folder)
