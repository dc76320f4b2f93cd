"""Each player's difficulty level, kept across restarts."""

import hashlib
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from mousehive_core.difficulty import EASIEST, HARDEST, DifficultySettings
from mousehive_core.errors import UserError, one_line
from mousehive_core.files import atomic, check_format

FORMAT_VERSION = 1
MAX_PLAYERS = 100_000


def player_id(name: str) -> str:
    """Only this is ever stored, so a name cannot become a path or a spreadsheet formula."""
    return "p" + hashlib.sha256(name.encode()).hexdigest()[:24]


def _create(path: Path) -> None:
    """Whole or not at all, so that an empty file always means damage."""
    with atomic(path) as draft, closing(sqlite3.connect(draft, isolation_level=None)) as database:
        database.execute("CREATE TABLE levels (player TEXT PRIMARY KEY, level REAL NOT NULL)")
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _read_levels(database: sqlite3.Connection, path: Path) -> dict[str, float]:
    try:
        check_format({"format_version": database.execute("PRAGMA user_version").fetchone()[0]}, FORMAT_VERSION, path)
        is_whole = database.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
        levels = dict(database.execute("SELECT player, level FROM levels"))
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise UserError(f"{path} is damaged, or cannot be read: {one_line(error)}") from error
    if not is_whole or not all(isinstance(level, float) and EASIEST <= level <= HARDEST for level in levels.values()):
        raise UserError(f"{path} is damaged: restore it, or move it away to start every player anew")
    return levels


class Players:
    """Levels are read and adapted in memory. `save` writes them to disk, and is called from one thread at a time."""

    def __init__(self, path: Path, settings: DifficultySettings) -> None:
        self.settings = settings
        try:
            if not path.exists():
                _create(path)
            self._database = sqlite3.connect(path, check_same_thread=False)
            self.levels = _read_levels(self._database, path)
            # SQLite has no checksums, but its integrity check compares each level with the copy in an index.
            self._database.execute("CREATE INDEX IF NOT EXISTS by_level ON levels (level)")
            self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")  # fails now if the file is read-only
        except sqlite3.Error as error:
            raise UserError(f"cannot keep players in {path}: {error}") from error

    def level(self, player: str) -> float:
        if player not in self.levels and len(self.levels) >= MAX_PLAYERS:
            raise UserError(f"the service already keeps its limit of {MAX_PLAYERS:,} players")
        return self.settings.bounded(self.levels.get(player, self.settings.initial_level))

    def adapt(self, player: str, player_score: float) -> float:
        self.levels[player] = self.settings.adapted(self.level(player), player_score)
        return self.levels[player]

    def save(self, levels: Iterable[tuple[str, float]]) -> None:
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO levels VALUES (?, ?)", levels)

    def close(self) -> None:
        self._database.close()
