"""The shell in which a page's commands run, in an empty folder and on a free port."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

from interop.harness.processes import LANGO, PATIENCE_S, wait_for

from .browser import Browser
from .output import UUID
from .pages import READER, ROOT, File

SHOWN_ADDRESS = "127.0.0.1:8402"
SHOWN_HOME = "/home/ann"


class Terminal:
    def __init__(self, shell: subprocess.Popen[str], home: Path, scratch: Path) -> None:
        self._shell = shell
        self._home = home
        self._scratch = scratch
        self._address = _free_address()
        self._browsers: defaultdict[str, Browser] = defaultdict(Browser)
        self._commands_run = 0
        self._last_id = "ID"

    def run(self, person: str, command: str) -> tuple[list[str], int]:
        """Returns the lines that the command printed, as a reader would see them, and its exit status."""
        output, status = self._execute(person, command)
        if "lango serve" in command:
            self.wait_until(f"curl --silent --fail http://{SHOWN_ADDRESS}/readyz")
        elif (added := re.match(r"lango users add (\w+)", command)) and status == 0:
            self._browsers[added[1]].choose_password(re.findall(r"http://\S+", output)[0])
        if found := UUID.search(output):
            self._last_id = found[0]
        output = output.replace(self._address, SHOWN_ADDRESS).replace(str(self._home), SHOWN_HOME)
        return [line.rstrip() for line in output.rstrip().splitlines()], status

    def wait_until(self, condition: str) -> None:
        wait_for(f"`{condition}` to succeed", lambda: self._execute(READER, condition)[1] == 0, pause_s=0.1)

    def save(self, file: File) -> None:
        path = Path(self._execute(READER, "pwd")[0].strip(), file.path)
        path.write_text(f"{path.read_text()}\n{file.text}" if file.is_appended else file.text)

    def _execute(self, person: str, command: str) -> tuple[str, int]:
        self._move_to_free_port()
        self._commands_run += 1
        output = self._scratch / f"{self._commands_run}.output"
        status = self._scratch / f"{self._commands_run}.status"
        output.touch()
        status.touch()
        # Each person has a sign-in of their own, as they would on their own machines.
        state = self._home / ".local/state" if person == READER else self._scratch / person
        assert self._shell.stdin
        self._shell.stdin.write(
            f"export XDG_STATE_HOME={shlex.quote(str(state))}\n"
            f"{{ {self._filled_in(command)}\n}} </dev/null >{shlex.quote(str(output))} 2>&1\n"
            f"echo $? >{shlex.quote(str(status))}\n"
        )
        self._shell.stdin.flush()
        if command == "lango login":
            link = wait_for("the link of `lango login`", lambda: re.search(r"(http://\S+)\n", output.read_text()))
            self._browsers[person].allow_login(link[1])
        code = int(wait_for(f"`{command}` to end", status.read_text, pause_s=0.005))
        return output.read_text(), code

    def _filled_in(self, command: str) -> str:
        """Replaces what a reader would: the id that was last shown, and a period with one that includes today."""
        command = re.sub(r"\bID\b", self._last_id, command.replace(SHOWN_ADDRESS, self._address))
        command = re.sub(r"--from [\d-]{10}", f"--from {date.today() - timedelta(days=2)}", command)
        return re.sub(r"--to [\d-]{10}", f"--to {date.today() + timedelta(days=2)}", command)

    def _move_to_free_port(self) -> None:
        for config in self._home.glob("*/lango.toml"):
            text = config.read_text()
            if SHOWN_ADDRESS in text:
                config.write_text(text.replace(SHOWN_ADDRESS, self._address))


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def opened(folder: Path) -> Iterator[Terminal]:
    home, scratch, programs = folder / "home", folder / "scratch", folder / "bin"
    for path in (home, scratch, programs):
        path.mkdir()
    (programs / "lango").symlink_to(LANGO)
    variables = {
        "HOME": str(home),
        "PATH": os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "EXAMPLES": str(ROOT / "docs/examples"),
        "LC_ALL": "C.UTF-8",
    }
    shell = subprocess.Popen(
        ["bash", "-o", "pipefail"], stdin=subprocess.PIPE, text=True, cwd=home, env=variables, start_new_session=True
    )
    try:
        yield Terminal(shell, home, scratch)
    finally:
        # The group is the shell and the gateway that it left in the background.
        os.killpg(shell.pid, signal.SIGKILL)
        shell.communicate(timeout=PATIENCE_S)
