"""The base of every table in a scenario: frozen, closed to unknown keys, and blind to letter case."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from workerplan.errors import suggest


def _tidy_word(value: object) -> object:
    return value.strip().lower().replace("_", "-").replace(" ", "-") if isinstance(value, str) else value


Word = BeforeValidator(_tidy_word)
Source = Annotated[Literal["stated", "mock", "production"], Word]


UNION_TAGS = ("<one>", "<named>")
"""The names of a key's two forms. Pydantic puts them in an error's path, which a message leaves out."""


def tidy_key(key: object) -> str:
    """A key in the one spelling that the tables use."""
    return str(key).strip().lower().replace("-", "_").replace("honor", "honour")


class UnknownKeyError(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        super().__init__(f"unknown key. {suggest(key, known)}")
        self.key = key


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def known_keys(cls) -> list[str]:
        """The keys that this table takes."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def _expand(cls, value: object) -> object:
        """The table that a plain value is short for."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict | cls):
            data = cls._expand(data)
        if not isinstance(data, dict):
            return data
        tidy: dict[str, object] = {}
        known = cls.known_keys()
        for key, value in data.items():
            if tidy_key(key) not in known:
                raise UnknownKeyError(str(key), known)
            if tidy_key(key) in tidy:
                raise ValueError(f"'{tidy_key(key)}' is given twice. Keep one")
            tidy[tidy_key(key)] = value
        return tidy

    def but(self, **values: object) -> Self:
        """A copy with other values, already in base units. They are not checked."""
        return self.model_copy(update=values)

    def overlaid(self, other: Self | None) -> Self:
        """A copy that takes every value that `other` states."""
        return self.but(**{key: getattr(other, key) for key in other.model_fields_set}) if other else self
