"""From an expression's text, through sqlglot's syntax tree, to a term."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce

import sqlglot
from sqlglot import exp

from treemill.export.graphs.sql import arithmetic, casts, logic
from treemill.export.graphs.sql.terms import (
    NEVER,
    Term,
    Untranslatable,
    as_decimal,
    chosen,
    unified,
    whole_number,
)
from treemill.export.graphs.sql.times import date_part
from treemill.export.graphs.tensors import Tensor, constant
from treemill.ingest.dataset.expression_text import tokens_of

_NULL = Term("null", constant(0), constant(True))
_OPERATIONS: dict[type, Callable[..., Term]] = {
    exp.Paren: lambda term: term,
    exp.Add: partial(arithmetic.combined, operator.add),
    exp.Sub: partial(arithmetic.combined, operator.sub),
    exp.Mul: partial(arithmetic.combined, operator.mul),
    exp.Div: arithmetic.divided,
    exp.IntDiv: arithmetic.whole_quotient,
    exp.Mod: arithmetic.remainder,
    exp.Neg: arithmetic.negated,
    exp.Abs: arithmetic.absolute,
    exp.Sqrt: arithmetic.square_root,
    exp.Floor: partial(arithmetic.to_whole, "Floor"),
    exp.Ceil: partial(arithmetic.to_whole, "Ceil"),
    exp.Round: arithmetic.rounded,
    exp.Pi: lambda: Term("float", constant(math.pi)),
    exp.Null: lambda: _NULL,
    exp.Not: logic.negation,
    exp.And: logic.both,
    exp.Or: logic.either,
    exp.Coalesce: logic.coalesced,
    exp.Nullif: logic.null_if,
    exp.Greatest: partial(logic.extreme, is_greatest=True),
    exp.Least: partial(logic.extreme, is_greatest=False),
    exp.DPipe: casts.joined,
    exp.Concat: partial(casts.joined_with, Term("text", constant(""))),
    exp.ConcatWs: casts.joined_with,
    **{
        kind: partial(date_part, kind.__name__)
        for kind in (
            *(exp.Year, exp.Quarter, exp.Month, exp.Day, exp.DayOfYear, exp.DayOfWeek),
            *(exp.Hour, exp.Minute, exp.Second),
        )
    },
    exp.EQ: logic.equal,
    exp.NEQ: lambda a, b: logic.negation(logic.equal(a, b)),
    exp.LT: logic.less,
    exp.GT: lambda a, b: logic.less(b, a),
    exp.LTE: lambda a, b: logic.negation(logic.less(b, a)),
    exp.GTE: lambda a, b: logic.negation(logic.less(a, b)),
    exp.Is: logic.not_distinct,
    exp.NullSafeEQ: logic.not_distinct,
    exp.NullSafeNEQ: lambda a, b: logic.negation(logic.not_distinct(a, b)),
    exp.Between: lambda a, low, high: logic.negation(
        logic.either(logic.less(a, low), logic.less(high, a))
    ),
    exp.In: lambda a, *choices: reduce(logic.either, (logic.equal(a, own) for own in choices)),
}
_OPERANDS = ("this", "expression", "expressions", "low", "high", "decimals")
_DEFAULTS = ("safe", "ignore_nulls")
"""What sqlglot notes of its own dialect, and not of the expression."""
_RESPELLED = re.compile(
    r"""(?i)'[^']*'|"[^"]*"|`(?P<name>[^`]*)`|(?P<sign>//)|(?:\bas\s|::)\s*(?P<type>float|int8)\b"""
)


def translate(expression: str, columns: Mapping[str, Term]) -> Term:
    """Return the value of a Polars SQL expression, or raise `Untranslatable`."""
    _check_comparisons(expression)
    try:
        tree = sqlglot.parse_one(f"({_RESPELLED.sub(_respelled, expression)})")
        return _Translator(columns).term(tree)
    except sqlglot.errors.SqlglotError as error:
        raise Untranslatable("syntax that sqlglot cannot parse") from error
    except RecursionError as error:
        raise Untranslatable("so many levels of nesting") from error


def _check_comparisons(expression: str) -> None:
    """Refuse `a = b IS NULL` and its like, which Polars and sqlglot group differently."""
    has_compared = [False]
    for token in (found[0].lower() for found in tokens_of(expression)):
        if token in ("(", "case"):
            has_compared.append(False)
        elif token in (")", "end") and len(has_compared) > 1:
            has_compared.pop()
        elif token[0] in "<>=!" or token in ("is", "in", "between"):
            if has_compared[-1]:
                raise Untranslatable("a comparison of a comparison without brackets")
            has_compared[-1] = True
        elif token in ("and", "or", "when", "then", "else", ","):
            has_compared[-1] = False


def _respelled(found: re.Match[str]) -> str:
    """Rewrite the few words that Polars and sqlglot read differently."""
    if found["name"] is not None:
        return '"' + found["name"].replace('"', '""') + '"'
    if found["type"]:
        return found[0][: -len(found["type"])] + ("BIGINT" if "8" in found["type"] else "DOUBLE")
    return " DIV " if found["sign"] else found[0]


@dataclass(frozen=True)
class _Translator:
    columns: Mapping[str, Term]
    skipped: Tensor = NEVER
    """The rows that do not take this branch of a CASE. They count as null, and so cannot fail."""

    def term(self, node: exp.Expr) -> Term:
        term = self._unmasked(node)
        return term if term.is_constant else replace(term, null=term.null | self.skipped)

    def _unmasked(self, node: exp.Expr) -> Term:
        if operation := _OPERATIONS.get(type(node)):
            return operation(*map(self.term, _operands(node)))
        match node:
            case exp.Column() if not node.table and node.name in self.columns:
                return self.columns[node.name]
            case exp.Literal():
                return Term("text", constant(node.name)) if node.is_string else _number(node.name)
            case exp.Boolean():
                return Term("boolean", constant(node.this))
            case exp.Case():
                return self._case(node.this, node.args["ifs"], node.args.get("default"))
            case exp.If():
                return self._case(None, [node], node.args.get("false"))
            case exp.Cast():
                is_strict = not isinstance(node, exp.TryCast)
                return casts.cast(self.term(node.this), _type_name(node.to), is_strict=is_strict)
            case exp.Extract():
                return date_part(node.name, self.term(node.expression))
            case exp.Anonymous() if node.name.upper() == "DATE_PART":
                return date_part(node.expressions[0].name, self.term(node.expressions[1]))
        raise Untranslatable(node.sql())

    def _case(
        self, subject: exp.Expr | None, branches: list[exp.If], default: exp.Expr | None
    ) -> Term:
        conditions, results, rest = [], [], self
        for branch in branches:
            test = rest.term(branch.this)
            holds = logic.is_true(logic.equal(self.term(subject), test) if subject else test)
            conditions.append(holds)
            results.append(replace(rest, skipped=rest.skipped | ~holds).term(branch.args["true"]))
            rest = replace(rest, skipped=rest.skipped | holds)
        *results, result = unified([*results, rest.term(default) if default else _NULL])
        for holds, own in zip(reversed(conditions), reversed(results), strict=True):
            result = chosen(holds, own, result)
        return result


def _operands(node: exp.Expr) -> list[exp.Expr]:
    """Return a node's operands, refusing a clause that would change what it means."""
    if any(value for key, value in node.args.items() if key not in (*_OPERANDS, *_DEFAULTS)):
        raise Untranslatable(node.sql())
    given = (node.args[key] for key in _OPERANDS if node.args.get(key))
    return [own for entry in given for own in (entry if isinstance(entry, list) else [entry])]


def _number(spelled: str) -> Term:
    """Polars reads `1` as an integer, `1.5` as a decimal and `15e-1` as a float."""
    if "e" in spelled.lower():
        return Term("float", constant(float(spelled)))
    whole, point, places = spelled.partition(".")
    if not point:
        return whole_number(int(whole))
    if int(whole + places) >= 2**53:
        raise Untranslatable(f"the long decimal {spelled}, where {spelled}e0 would do")
    digits = Term("decimal", constant(int(whole + places)), scale=len(places))
    return as_decimal(digits, len(places))


def _type_name(dtype: exp.DataType) -> str:
    """Return a type's name, with its size unless Polars ignores that."""
    name: str = dtype.this.name
    if name == "FLOAT":  # FLOAT itself has been respelled.
        return "REAL"
    return name if name.endswith("CHAR") or not dtype.expressions else dtype.sql()
