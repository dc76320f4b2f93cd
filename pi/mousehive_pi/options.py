"""The flags of `mousehive-pi`."""

import ipaddress
import os
from pathlib import Path

from pydantic import Field

from mousehive_pi.ai_config import AiConfig, Hardware
from mousehive_pi.commands import Options
from mousehive_pi.difficulty import DifficultySettings
from mousehive_pi.errors import UserError
from mousehive_pi.files import read_text

SHIPPED_MODEL = Path(__file__).parent / "battle.tflite"
TOKEN_VARIABLE, SHORTEST_TOKEN = "MOUSEHIVE_TOKEN", 16


class _ModelOptions(Options, AiConfig):
    positional = ("file",)

    file: Path | None = None
    """A .tflite file from mousehive export. [the shipped battle model]"""

    @property
    def path(self) -> Path:
        return self.file or SHIPPED_MODEL


class LatencyOptions(_ModelOptions):
    """Time a model's whole actions on the samples in its file."""

    repeats: int = Field(default=500, ge=1, le=1_000_000)
    """How many actions."""
    threads: int = Field(default=1, ge=1, le=256)
    """Threads for the interpreter."""


class ServeOptions(_ModelOptions):
    """Serve a model over WebSocket, record its battles, and adapt to each player."""

    host: str = "127.0.0.1"
    """Any address but loopback needs a token."""
    port: int = Field(default=8765, ge=0, le=65_535)
    """0 takes any free port."""
    token_file: Path | None = None
    """Holds the token that clients must show. [$MOUSEHIVE_TOKEN]"""
    origins: tuple[str, ...] = ()
    """Browser origins to let in, such as https://game.example."""
    state: Path = Path("mousehive-state")
    """The folder for players' levels and the battle log."""
    log: Path | None = None
    """The battle log. [battles.jsonl in --state]"""
    max_connections: int = Field(default=256, ge=1, le=65_535)
    """Connections at once."""
    max_rate: int = Field(default=1000, ge=1)
    """Messages a second on one connection."""
    difficulty: DifficultySettings = DifficultySettings()
    hardware: Hardware = Hardware()

    def token(self) -> str | None:
        token = (read_text(self.token_file) if self.token_file else os.environ.get(TOKEN_VARIABLE, "")).strip()
        if (token or self.token_file) and len(token) < SHORTEST_TOKEN:
            raise UserError(f"the token needs at least {SHORTEST_TOKEN} characters")
        if not token and not _is_loopback(self.host):
            raise UserError(f"listening on '{self.host}' needs a token: set {TOKEN_VARIABLE}, or pass --token-file")
        return token or None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
