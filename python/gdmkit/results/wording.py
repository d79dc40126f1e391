"""Figures and lists as a sentence has them."""

from collections.abc import Iterable

from gdmkit.results.text_table import number

_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


def p_value(value: float | None) -> str:
    return "< 0.001" if value is not None and value < 0.001 else number(value)


def percent(share: float, digits: int = 0) -> str:
    """Never all or none by rounding alone."""
    step = 10.0 ** -(digits + 2)
    if 0 < share < step / 2:
        return f"under {step:.{digits}%}"
    return f"over {1 - step:.{digits}%}" if 1 - step / 2 <= share < 1 else f"{share:.{digits}%}"


def span(values: Iterable[float], form: str = ".2f") -> str:
    """From the least to the greatest."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(value, form) for value in (ordered[0], ordered[-1])))


def spelled(count: int, noun: str, plural: str = "") -> str:
    name = noun if count == 1 else plural or f"{noun}s"
    return f"{_NUMBERS[count]} {name}" if count < len(_NUMBERS) else f"{count:,} {name}"


def opening(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def series(names: Iterable[str], most: int = 6) -> str:
    """Names as a sentence lists them."""
    every = list(names)
    shown = every if len(every) <= most + 1 else [*every[:most], f"{len(every) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
