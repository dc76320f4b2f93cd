"""What the service keeps across restarts: each player's difficulty level, and the log of battles."""

import asyncio
import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from mousehive_core.battle_log import append_to_log
from mousehive_core.difficulty import EASIEST, HARDEST, DifficultySettings
from mousehive_core.errors import UserError, one_line
from mousehive_core.files import atomic, check_format, reporting_failed_write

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


class FinishedBattle(NamedTuple):
    player: str
    player_score: float
    rows: list[dict[str, Any]]


class Records:
    """A battle's rows and its player's new level are kept together, or not at all."""

    def __init__(self, levels_file: Path, log: Path, settings: DifficultySettings) -> None:
        self.levels_file, self.log, self.settings = levels_file, log, settings
        try:
            if not levels_file.exists():
                _create(levels_file)
            self._database = sqlite3.connect(levels_file, check_same_thread=False)
            self.levels = _read_levels(self._database, levels_file)
            # SQLite has no checksums, but its integrity check compares each level with the copy in an index.
            self._database.execute("CREATE INDEX IF NOT EXISTS by_level ON levels (level)")
            self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")  # fails now if the file is read-only
        except sqlite3.Error as error:
            raise UserError(f"cannot keep players in {levels_file}: {error}") from error
        append_to_log(log, [])  # likewise
        self._waiting: list[FinishedBattle] = []
        self._next_write: asyncio.Task[list[float]] | None = None
        self._writing = asyncio.Lock()

    def check_room_for(self, player: str) -> None:
        if player not in self.levels and len(self.levels) >= MAX_PLAYERS:
            raise UserError(f"the service already keeps its limit of {MAX_PLAYERS:,} players")

    def level(self, player: str) -> float:
        return self.settings.bounded(self.levels.get(player, self.settings.initial_level))

    async def add(self, battle: FinishedBattle) -> float:
        """The player's new level, once all is on disk. Battles that end during one write share the next."""
        place = len(self._waiting)
        self._waiting.append(battle)
        if self._next_write is None:
            self._next_write = asyncio.create_task(self._write_waiting())
        levels = await asyncio.shield(self._next_write)
        return levels[place]

    async def _write_waiting(self) -> list[float]:
        """Returns the level after each battle."""
        async with self._writing:
            battles, self._waiting, self._next_write = self._waiting, [], None
            changed, levels = dict[str, float](), []
            for player, player_score, _ in battles:
                changed[player] = self.settings.adapted(changed.get(player, self.level(player)), player_score)
                levels.append(changed[player])
            rows = [row for battle in battles for row in battle.rows]
            await asyncio.to_thread(append_to_log, self.log, rows, then=lambda: self._save(changed))
            self.levels |= changed
            return levels

    def _save(self, levels: dict[str, float]) -> None:
        with reporting_failed_write(self.levels_file), self._database:
            self._database.executemany("INSERT OR REPLACE INTO levels VALUES (?, ?)", levels.items())

    def close(self) -> None:
        self._database.close()
