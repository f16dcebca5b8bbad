"""Finds, installs or builds the programs that the benchmark runs."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from . import HERE, ROOT, BenchError

NGINX_MODULES = Path("/usr/lib/nginx/modules")
GNU_TIME = Path("/usr/bin/time")


@dataclass(frozen=True)
class Programs:
    lango: Path
    nginx: Path


def prepare() -> Programs:
    if missing := _missing_packages():
        _install(missing)
    nginx = _nginx()
    if nginx is None or _missing_packages():
        raise BenchError(f"still missing after installing: {' '.join(_missing_packages())}")
    return Programs(lango=_lango(), nginx=nginx)


def fastmcp_python() -> Path:
    """The interpreter of a virtualenv that holds exactly requirements.txt."""
    venv, pins = ROOT / "target" / "test-tools" / "fastmcp", HERE / "requirements.txt"
    python, stamp, wanted = venv / "bin" / "python", venv / ".stamp", f"{venv} {sys.version}\n{pins.read_text()}"
    if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
        _run_aloud([sys.executable, "-m", "venv", "--clear", str(venv)])
        pip = [str(python), "-m", "pip", "--disable-pip-version-check"]
        _run_aloud([*pip, "install", "--quiet", "--no-deps", "--requirement", str(pins)])
        # Written last, so that an interrupted installation starts afresh.
        stamp.write_text(wanted)
    return python


def _nginx() -> Path | None:
    # Debian leaves /usr/sbin off an ordinary user's PATH.
    found = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    return Path(found) if found else None


def _missing_packages() -> list[str]:
    present = {
        "nginx": _nginx() is not None,
        "libnginx-mod-http-lua": (NGINX_MODULES / "ngx_http_lua_module.so").exists(),
        "lua-cjson": any(Path("/usr/lib").glob("*/lua/5.1/cjson.so")),
        "wrk": shutil.which("wrk") is not None,
        "time": GNU_TIME.exists(),
        "util-linux": shutil.which("taskset") is not None,
    }
    return [package for package, is_present in present.items() if not is_present]


def _install(packages: list[str]) -> None:
    install = ["apt-get", "install", "--yes", "--no-install-recommends", *packages]
    if os.geteuid() != 0 or shutil.which("apt-get") is None:
        raise BenchError(f"some programs are missing; on Debian or Ubuntu, run: sudo {' '.join(install)}")
    _run_aloud(["apt-get", "update"])
    _run_aloud(["env", "DEBIAN_FRONTEND=noninteractive", *install])


def _lango() -> Path:
    if override := os.environ.get("LANGO_BIN"):
        found = shutil.which(override)
        if found is None:
            raise BenchError(f"LANGO_BIN is {override}, which is not a program")
        return Path(found).absolute()
    _run_aloud(["cargo", "build", "--release", "--locked"])
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "lango"


def _run_aloud(command: list[str]) -> None:
    try:
        # Standard output is kept for the figures.
        subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchError(f"`{' '.join(command)}` failed: {error}") from error
