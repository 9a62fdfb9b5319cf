"""Numbers and names as people read them, in a summary, a report or a notebook."""

from __future__ import annotations


def format_share(count: float, total: float) -> str:
    """A percentage that is 0% or 100% only when it is exact."""
    if count in (0, total):
        return "100%" if count else "0%"
    return "<0.1%" if count < total / 1000 else f"{min(count / total, 0.999):.1%}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_number(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"


def format_name(name: str, most: int = 60) -> str:
    """A name of bounded length, with escapes for what could steer a terminal or hide itself."""
    shown = "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in name[: most + 1])
    half = (most - 1) // 2
    if len(shown) > most:  # long names often differ only at the end
        end = "".join(filter(str.isprintable, name[-half:]))
        return f"{shown[:half]}…{end}"
    return shown if shown.strip() else repr(name)
