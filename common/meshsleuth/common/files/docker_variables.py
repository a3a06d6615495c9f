"""Docker's quotes and variables, in the words of ARG and FROM."""

import re
from collections.abc import Mapping

_OPERATOR = re.compile(r":?[-+?]|(?=\})")
_MAX_LENGTH = 10_000


class Expansion:
    """One word's value, and the variables in it that had none. Bad syntax is a ValueError."""

    _QUOTES = "\"'"
    _NAME = re.compile(r"\w+")

    def __init__(self, word: str, variables: Mapping[str, str], escape: str) -> None:
        self._word, self._at = word, 0
        self._variables = variables
        self._escape = escape
        self.unset: list[str] = []
        try:
            self.value = self._until("")
        except RecursionError:
            raise ValueError("its variables are nested too deeply") from None

    def _take(self) -> str:
        self._at += 1
        return self._word[self._at - 1 : self._at]

    def _match(self, pattern: re.Pattern[str]) -> str | None:
        if found := pattern.match(self._word, self._at):
            self._at = found.end()
            return found[0]
        return None

    def _until(self, closer: str) -> str:
        value = ""
        while (character := self._take()) != closer:
            if not character:
                raise ValueError(f"a closing {closer} is missing")
            if closer == "'":
                value += character
            elif character == self._escape:
                value += self._take()
            elif character == "$":
                value += self._variable()
            elif character in self._QUOTES and closer != '"':
                value += self._until(character)
            else:
                value += character
            if len(value) > _MAX_LENGTH:
                raise ValueError(f"a value grows beyond {_MAX_LENGTH} characters")
        return value

    def _variable(self) -> str:
        if not self._word.startswith("{", self._at):
            return self._value_of(name) if (name := self._match(self._NAME)) else "$"
        self._take()
        name, operator = self._match(self._NAME), self._match(_OPERATOR)
        if name is None or operator is None:
            raise ValueError("only ${NAME} with :-, -, :+, +, :? or ? is understood")
        unset_before = len(self.unset)
        operand = self._until("}")
        is_set = bool(self._variables.get(name)) if ":" in operator else name in self._variables
        if operator.endswith("+" if is_set else "-"):
            return operand
        del self.unset[unset_before:]  # The operand is not used, so what it lacks is not missed.
        return "" if operator.endswith("+") else self._required(name, operator)

    def _required(self, name: str, operator: str) -> str:
        value = self._value_of(name)
        if (operator == ":?" and not value) or (operator == "?" and name not in self._variables):
            raise ValueError(f"it needs --build-arg {name}=VALUE")
        return value

    def _value_of(self, name: str) -> str:
        if not self._variables.get(name):
            self.unset.append(name)
        return self._variables.get(name, "")
