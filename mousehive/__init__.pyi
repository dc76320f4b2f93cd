from .api.callbacks import Callbacks as Callbacks
from .api.runs import Run as Run
from .api.runs import Runs as Runs
from .api.training import train as train
from .loading.policies import load_policy as load_policy
from .table import make_game as make_game
