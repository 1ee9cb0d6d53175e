"""The sentences in which a fit says what it assumed."""


class Notes(list[str]):
    """Every stage adds to one list. Each thing is said once."""

    def say(self, note: str) -> None:
        """Add a note, unless it is there already."""
        if note not in self:
            self.append(note)
