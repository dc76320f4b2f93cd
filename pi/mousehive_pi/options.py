"""The flags of `mousehive-pi`."""

import ipaddress
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from mousehive_core.ai_config import AiConfig, Hardware, unlisted
from mousehive_core.battle import DUEL, schema_of
from mousehive_core.battle_log import JSON_SUFFIXES
from mousehive_core.commands import Options, Unused
from mousehive_core.config import LocalPath
from mousehive_core.difficulty import DifficultySettings
from mousehive_core.errors import UserError
from mousehive_core.files import read_text

SHIPPED_MODEL = Path(__file__).parent / "battle.tflite"
TOKEN_VARIABLE, SHORTEST_TOKEN = "MOUSEHIVE_TOKEN", 16


def _as_browsers_send_it(origin: str) -> str:
    """Origins are compared as text, so any other spelling would let no browser in."""
    origin = re.sub(r"^(http://.+?)(?::80)?/?$|^(https://.+?)(?::443)?/?$", r"\1\2", origin.lower())
    if not re.fullmatch(r"null|file://|[a-z][a-z\d+.-]*://[\w.:\[\]-]+", origin, re.ASCII):
        raise ValueError("an origin is a scheme, a host and perhaps a port, such as https://game.example")
    return origin


def _json_lines(log: Path) -> Path:
    if log.suffix.lower() not in JSON_SUFFIXES:
        raise ValueError("the service writes JSON Lines, so its log must end in .jsonl")
    return log


class _ServeHardware(Hardware):
    use_fp16: bool = unlisted(False)  # export's key, in the config that they share


class _ModelOptions(Options, AiConfig):
    positional = ("file",)

    file: LocalPath | None = None
    """A .tflite or .onnx file from mousehive export. [the shipped battle model; under a battle_schema, casual play]"""

    @property
    def path(self) -> Path | None:
        """None if the config has a schema that no model is given for."""
        return self.file or (SHIPPED_MODEL if self.battle_schema in (None, DUEL) else None)


class LatencyOptions(_ModelOptions):
    """Time a model's whole actions on the samples in its file."""

    repeats: int = Field(default=500, ge=1, le=1_000_000)
    """How many actions."""
    threads: int = Field(default=1, ge=1, le=256)
    """Threads for LiteRT or ONNX Runtime."""


class ServeOptions(_ModelOptions):
    """Serve a model over WebSocket, record its battles, and adapt to each player."""

    host: str = "127.0.0.1"
    """Any address but loopback needs a token."""
    port: int = Field(default=8765, ge=0, le=65_535)
    """0 takes any free port."""
    token_file: LocalPath | None = None
    """Holds the token that clients must show. [$MOUSEHIVE_TOKEN]"""
    origins: tuple[Annotated[str, AfterValidator(_as_browsers_send_it)], ...] = ()
    """Browser origins to let in, such as https://game.example."""
    state: LocalPath = Path("mousehive-state")
    """The folder for players' levels and the battle log."""
    log: Annotated[LocalPath, AfterValidator(_json_lines)] | None = None
    """The battle log. [battles.jsonl in --state]"""
    max_connections: int = Field(default=256, ge=1, le=65_535)
    """Connections at once."""
    max_rate: int = Field(default=1000, ge=1)
    """Messages a second on one connection."""
    difficulty: DifficultySettings = DifficultySettings()
    hardware: _ServeHardware = _ServeHardware()

    def unused(self, flags: set[str]) -> Iterator[Unused]:
        if not (self.file and self.file.exists()):  # the service waits for a missing file
            return
        from mousehive_pi.runtime import Model  # a plain --help need not wait for it

        spec = Model.load(self.file).spec
        if schema_of(spec) is None:
            when = f"on a {spec.game['name']} model, which plays no battles"
            yield Unused(["log"], when)
            yield Unused(["difficulty.*", "hardware.max_cache_mb"], when, flags_only=True)  # ai_config.yaml holds them

    def token(self) -> str | None:
        token = (read_text(self.token_file) if self.token_file else os.environ.get(TOKEN_VARIABLE, "")).strip()
        if (token or self.token_file) and len(token) < SHORTEST_TOKEN:
            raise UserError(f"the token needs at least {SHORTEST_TOKEN} characters")
        if not token and not is_loopback(self.host):
            raise UserError(f"listening on '{self.host}' needs a token: set {TOKEN_VARIABLE}, or pass --token-file")
        return token or None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
