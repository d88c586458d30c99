"""The conditions that a model must meet before it is published."""

from collections.abc import Iterator, Mapping

from treemill.train.model.findings import Verdict


def verdicts(
    metrics: Mapping[str, float],
    higher_is_better: Mapping[str, bool],
    require: Mapping[str, float],
    baseline: Mapping[str, float] | None,
    tolerance: float,
) -> Iterator[Verdict]:
    """Judge each requirement, and then the first metric against the baseline's. NaN fails."""
    for name, worst in require.items():
        value, rises = metrics[name], higher_is_better[name]
        ours, limit = _apart(value, worst)
        text = f"{name} is {ours}, and must be at {'least' if rises else 'most'} {limit}."
        yield Verdict(text=text, passed=value >= worst if rises else value <= worst)
    if baseline is not None:
        name = next(iter(metrics))
        value, before = metrics[name], baseline[name]
        excess = before - value if higher_is_better[name] else value - before
        ours, theirs = _apart(value, before)
        allowed = f"at most {tolerance * 100:g}% worse" if tolerance else "no worse"
        text = f"{name} is {ours}, and must be {allowed} than the baseline's {theirs}."
        is_worse = excess > 0 and not excess <= tolerance * abs(before)
        yield Verdict(text=text, passed=value == value and not is_worse)


def _apart(one: float, other: float) -> tuple[str, str]:
    """Spell two numbers with enough digits to show that they differ, if they do."""
    short = f"{one:.6g}", f"{other:.6g}"
    return short if one == other or short[0] != short[1] else (repr(one), repr(other))
