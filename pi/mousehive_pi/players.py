"""Each player's difficulty level, kept across restarts."""

import hashlib
import sqlite3
from pathlib import Path

from mousehive_pi.difficulty import DifficultySettings
from mousehive_pi.errors import UserError
from mousehive_pi.files import check_format

FORMAT_VERSION = 1
MAX_PLAYERS = 100_000


def player_id(name: str) -> str:
    """Only this is ever stored, so a name cannot become a path or a spreadsheet formula."""
    return "p" + hashlib.sha256(name.encode()).hexdigest()[:24]


class Players:
    """Levels are read from memory; `record` writes to disk, and is called from one thread at a time."""

    def __init__(self, path: Path, settings: DifficultySettings) -> None:
        self.settings = settings
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._database = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
            version = self._database.execute("PRAGMA user_version").fetchone()[0] or FORMAT_VERSION
            check_format({"format_version": version}, FORMAT_VERSION, path)
            self._database.execute("CREATE TABLE IF NOT EXISTS levels (player TEXT PRIMARY KEY, level REAL NOT NULL)")
            self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self.levels: dict[str, float] = dict(self._database.execute("SELECT player, level FROM levels"))
        except sqlite3.Error as error:
            raise UserError(f"cannot keep players in {path}: {error}") from error

    def level(self, player: str) -> float:
        if player not in self.levels and len(self.levels) >= MAX_PLAYERS:
            raise UserError(f"the service already keeps its limit of {MAX_PLAYERS:,} players")
        return self.settings.bounded(self.levels.get(player, self.settings.initial_level))

    def record(self, player: str, player_score: float) -> float:
        level = self.settings.adapted(self.level(player), player_score)
        self._database.execute("INSERT OR REPLACE INTO levels VALUES (?, ?)", (player, level))
        self.levels[player] = level
        return level

    def close(self) -> None:
        self._database.close()
