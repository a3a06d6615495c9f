"""Name the JSON type of a value, which a failed check may show in the value's place."""


def type_of(value: object) -> str:
    """Return words such as `a string`."""
    match value:
        case None:
            return "null"
        case bool():
            return "a boolean"
        case int() | float():
            return "a number"
        case str():
            return "a string"
        case list():
            return "an array"
        case _:
            return "an object"


def with_article(type_name: str) -> str:
    """Spell one of JSON Schema's types as `type_of` does."""
    if type_name == "null":
        return type_name
    return f"{'an' if type_name.startswith(('a', 'i', 'o')) else 'a'} {type_name}"
