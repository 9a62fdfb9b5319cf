"""Results as the rows of a Markdown table."""

HEADER = "| Work | Against | Ours | Theirs | Ratio | Target |\n|---|---|--:|--:|--:|--:|"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def amount(value, unit):
    return f"{number(value * 1000)} ms" if unit == "s" and value < 1 else f"{number(value)} {unit}"


def table_row(result):
    ratio, target = result.theirs / result.ours, result.target
    verdict = "" if target is None or ratio >= target else " (missed)"
    if target is not None and target < 1:  # a bound on growth reads better the other way up
        ratios = [f"grows {number(1 / ratio)}x", f"at most {number(1 / target)}x{verdict}"]
    else:
        ratios = [f"{number(ratio)}x", f"{number(target)}x{verdict}" if target else ""]
    amounts = [amount(value, result.unit) for value in (result.ours, result.theirs)]
    return f"| {' | '.join([result.work, result.peer, *amounts, *ratios])} |"
