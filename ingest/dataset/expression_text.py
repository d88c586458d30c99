"""An expression as text: the names and constants in it, and the syntax that is refused."""

import re
from functools import lru_cache

from treemill.errors import ConfigError, TreemillError

_TOKEN = re.compile(r"""\w*'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|--|/\*|->>?|\|\||[<>=!]+|\w+|\S""")
_FOREIGN = re.compile(r"""--|/\*|[;$#'"`]|\w+'.*""", re.DOTALL)
_OTHER_ROWS = re.compile(r"(?i)(^| )(select |over |read_\w+ \(|\( (from|table|values|with) )")
_CHANGING = re.compile(r"(?i)(^| )((now|random|rand) \(|(current_|local)(date|time|timestamp) )")
_OPERAND = r"(@|trim \( @ \)|nullif \( (@|trim \( @ \)) , \? \))"
_NOT_TEXT = r"(?!text|string|bpchar|\w*char|\w*binary|blob|bytea|json|uuid)\w"
_CAST = re.compile(rf"(?i)cast \( {_OPERAND} as {_NOT_TEXT}|{_OPERAND} : : {_NOT_TEXT}")
_CONSTANT = r"(?:(?:date|timestamp|like) )?'(?:[^']|'')*'|\d+ - \d+ - \d+|\d+"
_WITH_CONSTANTS = re.compile(
    r"@ (not )?([<>=!]+ C|between C and C|in \( C( , C)*|(?=like)C)|C [<>=!]+ @".replace(
        "C", f"({_CONSTANT})"
    )
)
_COMPARISONS = {"<", "<=", ">", ">=", "=", "==", "<>", "!=", "<=>"}
_CLAUSE_STARTS = {"and", "or", "xor", "when", "then", "else", ","}


@lru_cache(maxsize=256)
def words(expression: str) -> tuple[str, ...]:
    """Return the possible column names, refusing whatever could see more than one row.

    Expressions also come from model files, so none may open a file through a subquery.
    """
    tokens, depth = _TOKEN.findall(expression), 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if depth < 0 or _FOREIGN.fullmatch(token):
            raise refusal(expression, f"{token!r} is out of place")
    if _compares_twice(tokens):
        raise refusal(
            expression, "SQL joins comparisons with AND, OR or BETWEEN, not as Python does"
        )
    syntax = "".join("? " if token[0] in "'\"`" else f"{token} " for token in tokens)
    if _OTHER_ROWS.search(f"( {syntax}"):
        raise refusal(expression, "it has a subquery or a window")
    if _CHANGING.search(syntax):
        raise refusal(expression, "its value changes from call to call")
    return tuple(dict.fromkeys(unquoted(token) for token in tokens if token[0] != "'"))


def _compares_twice(tokens: list[str]) -> bool:
    """Spot `0 < a < 5` and `a > 0 | b > 1`, which are valid SQL with another meaning."""
    compared = [False]
    for token in tokens:
        if token == "(":
            compared.append(False)
        elif token == ")":
            compared.pop()
        elif compared[-1] and (token in _COMPARISONS or token in ("&", "|")):
            return True
        elif token in _COMPARISONS or token.lower() in _CLAUSE_STARTS:
            compared[-1] = token in _COMPARISONS
    return False


def only_casts(expression: str, name: str) -> bool:
    """Say whether all that an expression does with a column is to turn it into a number or a time.

    It then means the same whether the column comes as text or has been converted already.
    """
    tokens = ("@" if unquoted(token) == name else token for token in _TOKEN.findall(expression))
    syntax = " ".join("?" if token[0] in "'\"`" else token for token in tokens)
    return "@" not in _CAST.sub("", syntax)


def tokens_of(expression: str) -> list[re.Match[str]]:
    """Return an expression's names, constants and signs."""
    return list(_TOKEN.finditer(expression))


def constants_beside(expression: str, name: str) -> list[str]:
    """Return the numbers and quoted values that a bare column is compared with, in lower case."""
    tokens = ("@" if unquoted(token) == name else token for token in _TOKEN.findall(expression))
    comparisons = _WITH_CONSTANTS.finditer(" ".join(tokens).lower())
    return [own for found in comparisons for own in re.findall(_CONSTANT, found[0])]


def unquoted(token: str) -> str:
    """Return the column that a token may name."""
    return token[1:-1].replace('""', '"') if token[0] in '"`' else token


def refusal(expression: str, reason: str) -> TreemillError:
    return ConfigError(
        f"The expression {expression!r} cannot be used: {reason}. Write one Polars SQL expression "
        "of a single row's values, with 'text' in single quotes and \"odd names\" in double ones."
    )
