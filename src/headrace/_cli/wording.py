"""Small pieces of the commands' sentences."""


def plural(noun: str, count: int) -> str:
    if count == 1:
        return noun
    return f"{noun}es" if noun.endswith("s") else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """As in `1 record` and `1,000 records`."""
    return f"{count:,} {plural(noun, count)}"
