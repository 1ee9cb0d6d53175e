from .measuring import measure as measure
from .verification import Verification as Verification
from .verifying import verify as verify
