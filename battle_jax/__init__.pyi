from .game import BattleGame as BattleGame
from .game import TwoPlayerBattle as TwoPlayerBattle
from .policies import random_player as random_player
from .policies import tactician as tactician
from .rules import Rules as Rules
from .state import BattleState as BattleState
