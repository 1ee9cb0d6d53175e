from .history import record as record
from .history import timeline as timeline
from .running import simulate as simulate
