"""Runs a release's pod as a local process, with its volumes laid out as the kubelet lays them out.

Without a container, each mount path moves under one folder, and the gateway listens on a loopback port.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path

from .chart import Json, Release, run, succeeded

AGENT_SCOPES = "payments:status payments:quote payments:execute"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def eventually(what: str, holds: Callable[[], object]) -> None:
    """The limit only ends a test that would otherwise hang."""
    deadline = time.monotonic() + 90
    while not holds():
        assert time.monotonic() < deadline, f"never saw {what}"
        time.sleep(0.1)


def project(folder: Path, files: dict[str, str], mode: int) -> None:
    """Writes a ConfigMap or a Secret: a hidden folder, a link `..data` that is swapped, and a link for each file."""
    folder.mkdir(parents=True, exist_ok=True)
    current = folder / "..data"
    previous = current.resolve() if current.exists() else None
    version = Path(tempfile.mkdtemp(prefix="..2026_06_01_", dir=folder))
    for name, text in files.items():
        (version / name).write_text(text)
        (version / name).chmod(mode)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(current)
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    for link in folder.iterdir():
        if not link.exists():
            link.unlink()
    if previous:
        shutil.rmtree(previous)


def open_to_group(volume: Path) -> None:
    """What `fsGroup` does to a persistent volume when it is mounted."""
    for path in [volume, *volume.rglob("*")]:
        path.chmod(path.stat().st_mode | (0o2770 if path.is_dir() else 0o660))


class Pod:
    def __init__(self, root: Path, release: Release, secrets: dict[str, str]) -> None:
        self.root = root
        self.port = 0
        self.process: subprocess.Popen[bytes] | None = None
        self.log = root / "log"
        self.update(release, secrets)

    def update(self, release: Release, secrets: dict[str, str]) -> None:
        """Brings the mounted ConfigMaps and the Secret up to date."""
        (self.container,) = release.pod["spec"]["containers"]
        self.mounts = {mount["name"]: mount["mountPath"] for mount in self.container["volumeMounts"]}
        for volume in release.pod["spec"]["volumes"]:
            folder = self.path(self.mounts[volume["name"]])
            if "configMap" in volume:
                files = release.get("ConfigMap", volume["configMap"]["name"])["data"]
                project(folder, {name: self.moved(text) for name, text in files.items()}, 0o644)
            elif "secret" in volume:
                project(folder, secrets, volume["secret"].get("defaultMode", 0o644))
            else:
                folder.mkdir(parents=True, exist_ok=True)

    def path(self, in_container: str) -> Path:
        return self.root / in_container.lstrip("/")

    def moved(self, text: str) -> str:
        mounted = "|".join(map(re.escape, self.mounts.values()))
        text = re.sub(f'("|file:)(?=({mounted})["/])', rf"\1{self.root}", text)
        return text.replace(f"0.0.0.0:{self.container['ports'][0]['containerPort']}", "127.0.0.1:0")

    def start(self) -> None:
        volume = self.path(self.mounts["data"])
        volume.mkdir(parents=True, exist_ok=True)
        open_to_group(volume)
        program, *arguments = self.container["command"]
        assert program == "lango"
        variables = {variable["name"]: variable["value"] for variable in self.container["env"]}
        with self.log.open("w") as log:
            self.process = process = subprocess.Popen(
                [os.environ["LANGO_BIN"], *arguments],
                cwd=self.path(self.container["workingDir"]),
                env=variables | {"PATH": os.defpath, "TMPDIR": str(self.path("/tmp"))},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def is_listening() -> bool:
            assert process.poll() is None, self.log.read_text()
            found = re.search(r"listening on http://127.0.0.1:(\d+)/", self.log.read_text())
            self.port = int(found[1]) if found else 0
            return bool(found)

        eventually("the address", is_listening)
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            self.until_passing(self.container[probe]["httpGet"]["path"])

    def until_passing(self, probe_path: str) -> None:
        # The kubelet names a pod by its address, which no setting lists.
        eventually(probe_path, lambda: self.request(probe_path, host="10.1.2.3:8402")[0] == 200)

    def stop(self) -> None:
        if process := self.process:
            self.process = None
            process.terminate()
            assert process.wait(timeout=90) == 0, self.log.read_text()

    def lango(self, *arguments: str) -> str:
        config = self.path(self.container["workingDir"]) / "lango.toml"
        return succeeded(run(os.environ["LANGO_BIN"], "--config", config, *arguments))

    def token(self, subject: str, scopes: str = AGENT_SCOPES) -> str:
        return self.lango("token", "--subject", subject, "--scope", scopes).strip()

    def request(
        self, path: str, body: Json | None = None, token: str = "", host: str = "lango.payments.svc:8402"
    ) -> tuple[int, str]:
        headers = {"Host": host, "Content-Type": "application/json"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        data = None if body is None else json.dumps(body).encode()
        try:
            with OPENER.open(urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", data, headers)) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    def call(self, token: str, tool: str, arguments: Json) -> Json:
        """A tool's result, with Lango's decision as `decision`."""
        params = {"name": tool, "arguments": arguments}
        status, text = self.request(
            "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, token
        )
        assert status == 200, text
        result: Json = json.loads(text)["result"]
        (decision,) = (value for key, value in result["_meta"].items() if key.endswith("decision"))
        return result | {"decision": decision}

    def pay(self, token: str, key: str, amount: int, payee: str = "+254712345678") -> Json:
        arguments = {"amount": amount, "payee": payee, "idempotency_key": f"invoice-{key}"}
        decision: Json = self.call(token, "sandbox_pay", arguments)["decision"]
        return decision

    def approve(self, hold: Json) -> str:
        assert hold["state"] == "held", hold["reasons"]
        approver = self.token("ann", "approvals:decide")
        status, text = self.request(f"/api/holds/{hold['id']}/approve", {}, approver)
        assert status == 200, text
        return str(json.loads(text)["state"])
