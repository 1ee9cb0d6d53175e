from .advice.advisor import Advice as Advice
from .checking import Check as Check
from .checking import check as check
from .planner import plan as plan
from .plans import Plan as Plan
