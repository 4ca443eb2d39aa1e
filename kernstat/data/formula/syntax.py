"""Parse formulas and hypotheses, and refuse what patsy would read as nobody intends."""

from __future__ import annotations

import ast
import keyword
import re
import tokenize
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from kernstat.common.arrays import Array

# What a formula's terms are: the predictors of one joint smooth; any lo() terms beside linear and
# absorbed ones; or a running variable and then linear terms.
Syntax = Literal["joint", "additive", "running"]
_QUOTED = re.compile(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'""")


class SmoothCall(NamedTuple):
    """The predictors of a lo() term, its `by`, and its other keywords with their expressions."""

    args: tuple[str, ...]
    by: str | None
    options: tuple[tuple[str, str], ...]


class Grouping(NamedTuple):
    """A factor, as the expressions that it crosses, and what each of its levels has of its own."""

    factor: tuple[Any, ...]
    slopes: tuple[tuple[Any, ...], ...] = ()
    intercept: bool = True
    is_random: bool = False


@dataclass(frozen=True)
class Formula:
    """The Python expressions of a formula, by role.

    Attributes
    ----------
    response : str or None
        The left side.
    smooth : tuple of str
        The predictors of the smooth.
    linear : tuple of tuple of str
        The linear terms, each a product of expressions.
    curves : tuple of SmoothCall
        The lo() terms of an additive model, whose predictors together are `smooth`.
    groupings : tuple of Grouping
        Its effects after the bar, and those in brackets.
    syntax : str
        How it was read.
    counts : tuple of str
        The successes and failures of a left side of two columns, whose share is the `response`.
    """

    response: str | None
    smooth: tuple[str, ...]
    linear: tuple[tuple[str, ...], ...] = ()
    curves: tuple[SmoothCall, ...] = ()
    groupings: tuple[Grouping, ...] = ()
    syntax: Syntax = "joint"
    counts: tuple[str, ...] = ()

    def codes(self) -> list[str]:
        """Return every expression that has a value in each row, once each."""
        left = [*self.counts, self.response] if self.response else []
        grouped = (code for each in self.groupings for code in sum(each.slopes, each.factor))
        return list(dict.fromkeys([*left, *self.smooth, *sum(self.linear, ()), *grouped]))


@lru_cache(maxsize=256)
def parse(formula: str, syntax: Syntax) -> Formula:
    """Parse a formula into the roles that its `syntax` gives the terms."""
    result = {"joint": _joint, "additive": _additive, "running": _running}[syntax](formula)
    for code in {result.response, *result.counts} & {*replace(result, response=None).codes()}:
        raise ValueError(f"{code!r} is on both sides of the formula; remove one.")
    return replace(result, syntax=syntax)


def parse_linear(formula: str) -> Formula:
    """Parse a formula whose terms are all linear."""
    import patsy
    from patsy.parse_formula import parse_formula

    if re.search(r"[~+]\s*\.\s*($|[-+])", _unquoted(formula)):
        raise ValueError("A formula cannot use '.' for all other columns; name the predictors.")
    try:
        tree = parse_formula(formula.strip())
        _check_operators(tree)
        description = patsy.ModelDesc.from_formula(tree)
    except (patsy.PatsyError, SyntaxError, tokenize.TokenError) as error:
        cause = getattr(error, "message", error)
        raise ValueError(f"Cannot read the formula {formula!r}: {cause}.") from None
    left, right = (
        [tuple(factor.code for factor in term.factors) for term in side]
        for side in (description.lhs_termlist, description.rhs_termlist)
    )
    if len(left) > 2 or any(len(term) != 1 for term in left):
        raise ValueError(f"{formula!r} must have one response; put arithmetic inside I().")
    if () not in right:
        raise ValueError(
            "A local fit always has its own level, so the intercept cannot be removed. Take the "
            f"'- 1' or '0' out of {formula!r}."
        )
    flat = Formula(left[0][0] if left else None, (), tuple(term for term in right if term))
    if len(left) < 2:
        return flat
    (hits,), (misses,) = left
    share = f"1.0 * ({hits}) / (1.0 * ({hits}) + ({misses}))"
    return replace(flat, response=share, counts=(hits, misses))


def parse_expression(code: str) -> ast.expr:
    """Return the syntax tree of one expression."""
    try:
        return ast.parse(code, mode="eval").body
    except SyntaxError:
        raise ValueError(f"Cannot read {code!r} in the formula as a name or expression.") from None


def read_constraints(given: Any, names: list[str]) -> tuple[Array, Array]:
    """Return R and q of the hypothesis R params = q, from text, a matrix or a pair."""
    import patsy

    if not names:
        raise ValueError("The model has no params to test. For a smooth term, use test_term.")
    try:
        found = patsy.DesignInfo(names).linear_constraint(given)
    except (patsy.PatsyError, ValueError, TypeError, AssertionError) as error:
        cause = getattr(error, "message", error)
        raise ValueError(
            f"Cannot read the hypothesis {given!r}: {cause}. Write it as in '{names[0]} = 0', or "
            f"give a matrix with a column for each of: {', '.join(names)}."
        ) from None
    if not np.isfinite(found.coefs).all() or not np.isfinite(found.constants).all():
        raise ValueError(f"The hypothesis {given!r} must have finite numbers.")
    return found.coefs, found.constants.ravel()


def quoting_hint(formula: str, names: Iterable[str]) -> str:
    """Return advice to use Q() if the formula has a bare name that Python cannot read."""
    bare = re.sub(r"""Q\(\s*("[^"]*"|'[^']*')\s*\)""", "", formula)
    for name in sorted(names, key=len, reverse=True):
        awkward = keyword.iskeyword(name) or not name.strip().isidentifier()
        if awkward and name and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
            quoted = repr(name) if '"' in name or "\\" in name else f'"{name}"'
            return f" To use the column {name!r}, write Q({quoted})."
    return ""


def _leaves(node: Any) -> Iterator[str]:
    if node.type == "PYTHON_EXPR":
        yield node.token.extra
    for child in node.args:
        yield from _leaves(child)


def _check_operators(node: Any) -> None:
    """Refuse the operators that look like arithmetic but would change nothing."""
    for child in node.args:
        _check_operators(child)
    if len(node.args) != 2:
        return
    left, right = (set(_leaves(side)) for side in node.args)
    source = node.origin.relevant_code()
    if node.type == "**" and len(left) == 1:
        raise ValueError(f"In a formula {source} is not a power. For that, write I({source}).")
    if node.type == "-" and not right <= left:
        raise ValueError(
            f"In {source!r} the minus removes a term that is not there. To subtract, use I()."
        )


def _smooth_calls(code: str) -> list[ast.Call]:
    calls = (node for node in ast.walk(parse_expression(code)) if isinstance(node, ast.Call))
    return [call for call in calls if isinstance(call.func, ast.Name) and call.func.id == "lo"]


def _joint(formula: str) -> Formula:
    if _brackets(formula)[1]:
        raise ValueError("For random effects use ks.gam, as in 'y ~ lo(x) + (1 | subject)'.")
    flat = parse_linear(formula)
    if any(map(_smooth_calls, flat.codes())):
        raise ValueError(
            "lo() marks the smooth terms of ks.gam and ks.semipar. Here all "
            "the terms form one smooth, so write them without lo()."
        )
    smooth = tuple(term[0] for term in flat.linear if len(term) == 1)
    for term in flat.linear:
        if not set(term) <= set(smooth):
            raise ValueError(
                f"The smooth already has every interaction of its predictors, so for "
                f"{':'.join(term)} write {' + '.join(term)}. Put arithmetic inside I()."
            )
    if not smooth:
        raise ValueError("The formula has no predictor; write one after the ~, as in 'y ~ x'.")
    return replace(flat, smooth=smooth, linear=())


def _running(formula: str) -> Formula:
    flat = _with_effects(formula)
    if any(each.is_random or each.slopes for each in flat.groupings):
        raise ValueError("A discontinuity takes factors after |, but no random effects or trends.")
    if not flat.linear or len(flat.linear[0]) > 1 or any(map(_smooth_calls, flat.codes())):
        raise ValueError(
            "The first term must be the running variable alone, and the rest covariates, without "
            "lo(), as in 'y ~ score + z'."
        )
    return replace(flat, smooth=flat.linear[0], linear=flat.linear[1:])


def _curve(flat: Formula, code: str) -> SmoothCall:
    call = _smooth_calls(code)[0]
    alone = [term for term in flat.linear if code in term] == [(code,)]
    if not alone or ast.get_source_segment(code, call) != code:
        raise ValueError(
            f"lo() must be a term of its own, but {code} is part of another. For a curve per "
            "group, write lo(x, by=g) or lo(x, C(g))."
        )
    args = tuple(_smooth_argument(code, node) for node in call.args)
    if not args or len(set(args)) < len(args) or not all(k.arg for k in call.keywords):
        raise ValueError(f"{code} must list each predictor once, as in lo(x, z, span=0.5).")
    by = next((_by_argument(code, k.value) for k in call.keywords if k.arg == "by"), None)
    options = tuple((str(k.arg), ast.unparse(k.value)) for k in call.keywords if k.arg != "by")
    return SmoothCall(args, by, options)


def has_terms(formula: str) -> bool:
    """Return whether a formula is a sum of terms, and not one joint smooth."""
    smooths = re.search(r"(?<![\w.])(lo|s)\s*\(", _unquoted(formula))
    return bool(smooths) or _at_bar(formula)[1] is not None or bool(_brackets(formula)[1])


def _unquoted(formula: str) -> str:
    """Return a formula with its quoted text blanked, so that none is taken for syntax."""
    return _QUOTED.sub(lambda match: "_" * len(match[0]), formula)


def _at_bar(formula: str) -> tuple[str, str | None]:
    """Split a formula at a bar that lies in no brackets or quotes."""
    depth = 0
    for match in re.finditer(r"[][(){}|]", _unquoted(formula)):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if match[0] == "|" and not depth:
            return formula[: match.start()], formula[match.end() :]
    return formula, None


def _brackets(formula: str) -> tuple[str, list[str]]:
    """Return a formula without its terms of the form (a | b), and what they hold."""
    found, opened, plain = [], [], _unquoted(formula)
    for match in re.finditer(r"[][(){}]", plain):
        if match[0] in "([{":
            opened.append(match.start())
        elif opened and (start := opened.pop(), not opened)[1] and plain[start] == "(":
            inside, before = formula[start + 1 : match.start()], plain[:start].rstrip()[-1:]
            if _at_bar(inside)[1] is None or before not in tuple("~+:*/-"):
                continue
            if before not in "~+" or plain[match.end() :].lstrip()[:1] not in ("", "+", "|"):
                raise ValueError(f"({inside}) must be a term of its own, joined by +.")
            found.append(inside)
            formula = f"{formula[:start]}{'1':{len(inside) + 2}}{formula[match.end() :]}"
    return formula, found


def _random(inside: str) -> list[Grouping]:
    """Parse what lme4 writes in brackets. A double bar leaves the effects uncorrelated."""
    left, right = _at_bar(inside)
    assert right is not None
    plain = _unquoted(left)
    # Blanks keep the places of the rest.
    for match in (removals := [*re.finditer(r"(^|\+)\s*0\s*(?=\+|$)|-\s*1\s*(?=\+|$)", plain)]):
        left = f"{left[: match.start()]}{' ' * len(match[0])}{left[match.end() :]}"
    slopes = parse_linear(f"~ 1 + {left.strip().lstrip('+') or 1}").linear
    factors = parse_linear(f"~ {right.removeprefix('|')}").linear
    if not factors or not plain.strip() or (removals and not slopes):
        raise ValueError(f"({inside}) needs effects and a factor, as in (1 + week | patient).")
    parts = [(slopes, not removals)]
    if right.startswith("|"):
        parts = [((), True)] * (not removals) + [((each,), False) for each in slopes]
    return [Grouping(factor, *part, is_random=True) for factor in factors for part in parts]


def _absorbed(term: tuple[str, ...]) -> Grouping:
    """Parse what fixest writes after the bar: a^b, id[t], and id[[t]] for slopes alone."""
    factor, slopes, intercept = [], [], True

    def read(code: str, node: Any) -> None:
        nonlocal intercept
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
            read(code, node.left)
            read(code, node.right)
        elif isinstance(node, ast.Subscript) and any(
            isinstance(each, ast.Name) for each in ast.walk(node.slice)
        ):
            read(code, node.value)
            intercept = not isinstance(node.slice, ast.List)
            for each in getattr(node.slice, "elts", [node.slice]):
                slopes.append((_smooth_argument(code, each),))
        elif isinstance(node, ast.BinOp):
            raise ValueError(f"After the bar come factors, as in firm + region^year, not {code}.")
        else:
            factor.append(str(ast.get_source_segment(code, node)))

    for code in term:
        read(code, parse_expression(code))
    return Grouping(tuple(factor), tuple(slopes), intercept)


def _with_effects(formula: str) -> Formula:
    """Parse linear terms, any random effects in brackets, and any factors after a bar."""
    main, after = _at_bar(formula)
    main, brackets = _brackets(main)
    if after is not None and _brackets(f"~ {after}")[1]:
        raise ValueError("Random effects come before the bar, as in 'y ~ x + (1 | id) | year'.")
    groupings = [*map(_absorbed, () if after is None else parse_linear(f"~ {after}").linear)]
    groupings += [each for inside in brackets for each in _random(inside)]
    if any(map(_smooth_calls, Formula(None, (), groupings=tuple(groupings)).codes())):
        raise ValueError(
            "After the bar, and in a random effect, there is no lo(). For a curve for each of a "
            "few levels, write lo(x, by=g)."
        )
    return replace(parse_linear(main), groupings=tuple(groupings))


def _additive(formula: str) -> Formula:
    flat = _with_effects(formula)
    _refuse_mgcv(flat)
    codes = [code for code in flat.codes() if _smooth_calls(code)]
    curves = tuple(_curve(flat, code) for code in codes)
    smooth = dict.fromkeys(c for curve in curves for c in (*curve.args, curve.by) if c is not None)
    linear = tuple(term for term in flat.linear if term[0] not in codes)
    if not (curves or linear or any(each.is_random for each in flat.groupings)):
        raise ValueError("The formula has no predictor; write one after the ~, as in 'y ~ lo(x)'.")
    return replace(flat, smooth=tuple(smooth), linear=linear, curves=curves)


def _refuse_mgcv(flat: Formula) -> None:
    for code in flat.codes():
        if re.match(r"(Surv|strata|cluster|pspline|frailty)\(", code):
            raise ValueError(
                f"{code} is R's. Write ks.phreg('time ~ lo(x) + (1 | centre)', data, "
                "status='died', strata='site'), and for clusters fit(groups='id')."
            )
        if code.startswith("cbind("):
            raise ValueError(f"{code} is R's. Write 'successes + failures ~ ...'.")
        if match := re.match(r"(s|te|ti|t2)\(([^=]*?)(,\s*\w+\s*=.*)?\)$", code):
            raise ValueError(
                f"{code} is mgcv's. Here a smooth term is written lo({match[2]}), in ks.gam."
            )


def _by_argument(code: str, node: ast.expr) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value if node.value.isidentifier() else f"Q({node.value!r})"
    return _smooth_argument(code, node)


def _smooth_argument(code: str, node: ast.expr) -> str:
    source = str(ast.get_source_segment(code, node))
    if isinstance(node, ast.BinOp):
        raise ValueError(
            f"{source} in {code} is ambiguous. Separate predictors with commas, or write "
            f"I({source}) for arithmetic."
        )
    if isinstance(node, ast.Constant):
        raise ValueError(
            f"{source} in {code} is not a predictor. Write columns without quotes, and name "
            "the options, as in lo(x, span=0.5)."
        )
    return source
