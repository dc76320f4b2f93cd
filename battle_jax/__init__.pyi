from .game import BattleGame as BattleGame
from .game import TwoPlayerBattle as TwoPlayerBattle
from .policies.baselines import random_player as random_player
from .policies.baselines import tactician as tactician
from .rules import Rules as Rules
from .state import BattleState as BattleState
