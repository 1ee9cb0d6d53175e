from .answers import answer as answer
from .document import report as report
from .exporting import export_notebook as export_notebook
from .jupyter import show as show
from .pages import figure as figure
from .pull_request import summary as summary
from .widgets import live_progress as live_progress
from .widgets import sliders as sliders
