"""The socket through which `stillwell inject` reaches a running emulator, and nothing else."""

import asyncio
import json
import logging
import os
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from pydantic import ValidationError

from stillwell.errors import BadInput, Unavailable
from stillwell.files.access import explain
from stillwell_sim.plants.process import Process
from stillwell_sim.scenario import AttackSpec

log = logging.getLogger(__name__)


def default_socket() -> Path:
    return Path(os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir(), f"stillwell-sim-{os.getuid()}.sock")


def _obey(process: Process, line: bytes) -> dict[str, str]:
    try:
        if not line.strip():
            return {}
        if json.loads(line) is None:
            process.falsifier.stop()
            process.hmi.stop()
            done = "every attack has stopped"
        else:
            planned = process.attack(AttackSpec.model_validate_json(line))
            done = f"{planned.spec.kind} attack on {' '.join(process.falsifier.names(planned))}"
    except (ValueError, BadInput) as error:
        return {"error": explain(error) if isinstance(error, ValidationError) else str(error)}
    log.info("%s", done)
    return {"done": done}


@asynccontextmanager
async def serve_control(path: Path, process: Process) -> AsyncIterator[None]:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            writer.write(json.dumps(_obey(process, await reader.readline())).encode())

    with socket.socket(socket.AF_UNIX) as probe:
        try:
            if probe.connect_ex(str(path)) == 0:
                raise Unavailable(f"another emulator is using {path}; give this one its own --control")
            server = await asyncio.start_unix_server(answer, path)
        except OSError as error:
            raise Unavailable(f"cannot listen on {path}: {error.strerror or error}") from error
    path.chmod(0o600)  # noqa: ASYNC240
    try:
        yield
    finally:
        server.close()
        path.unlink(missing_ok=True)  # noqa: ASYNC240


def send(path: Path, attack: AttackSpec | None) -> str:
    """Start an attack, or with None stop them all."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(10)
            connection.connect(str(path))
            connection.sendall((attack.model_dump_json() if attack else "null").encode() + b"\n")
            reply: dict[str, str] = json.loads(connection.makefile().read())
    except OSError as error:
        raise Unavailable(f"no emulator answers at {path}; start one with `stillwell sim`") from error
    if "error" in reply:
        raise BadInput(reply["error"])
    return reply["done"]
