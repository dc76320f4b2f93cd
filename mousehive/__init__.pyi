from .loading.policies import load_policy as load_policy
from .table import make_game as make_game
