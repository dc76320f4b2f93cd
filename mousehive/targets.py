"""What `evolve` can tune, beside a network: the targets that the games' entries bring."""

from collections.abc import Iterator, Mapping

from mousehive.table import GAMES
from policy_jax.entry import Target


class _Targets(Mapping[str, Target]):
    """Reads the table at each use, so that a game added to it later brings its targets too."""

    def _gathered(self) -> dict[str, Target]:
        return {name: target for entry in GAMES.values() for name, target in entry.targets.items()}

    def __getitem__(self, name: str) -> Target:
        return self._gathered()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._gathered())

    def __len__(self) -> int:
        return len(self._gathered())


TARGETS = _Targets()
