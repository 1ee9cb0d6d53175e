import pytest

from workerplan.views.settings import settings

ONE_CLASS = 'work.backlog = 100\njob.send.steps = [{ wait = "1s" }]'


@pytest.fixture(scope="session")
def pasted(make):
    """The text of each file, for a scenario with these changes."""

    def pasted(changes, fleet="2x8", text=ONE_CLASS):
        return {setting.file: setting.text for setting in settings(make(text, changes), fleet)}

    return pasted
