"""The six mutators of PIT that the spectrum paper used, for the functions of a Python module."""

import ast
import copy
from typing import NamedTuple

_OPPOSITES = [(ast.Eq, ast.NotEq), (ast.Lt, ast.GtE), (ast.Gt, ast.LtE)]
_OPPOSITES += [(ast.In, ast.NotIn), (ast.Is, ast.IsNot)]
_BOUNDARIES = [(ast.Lt, ast.LtE), (ast.Gt, ast.GtE)]
_ARITHMETIC = [(ast.Add, ast.Sub), (ast.Mult, ast.FloorDiv)]
_OTHER_ARITHMETIC = [(ast.Add, ast.Mult), (ast.Sub, ast.FloorDiv)]


class Mutant(NamedTuple):
    kind: str
    line: int
    change: str
    source: str


def other_value(value):
    """As PIT changes what a method returns. The mutated module gets this among its globals."""
    if isinstance(value, bool):
        return not value
    return int(not value) if isinstance(value, int) else None


def mutants_of(source):
    tree = ast.parse(source)
    functions = (n for n in tree.body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
    inside = {id(node) for f in functions for line in f.body for node in ast.walk(line)}
    for place, node in enumerate(ast.walk(tree)):
        for kind, new in _changes(node) if id(node) in inside else ():
            changed = copy.deepcopy(tree)
            _Swap(list(ast.walk(changed))[place], new).visit(changed)
            change = ast.unparse(new).splitlines()[0].strip()
            if isinstance(new, ast.Pass):
                change = f"without {ast.unparse(node)}"
            yield Mutant(kind, node.lineno, change, ast.unparse(ast.fix_missing_locations(changed)))


class _Swap(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)


def _with(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _partner(operator, pairs):
    found = (pair for pair in pairs if type(operator) in pair)
    return next((pair[1 - pair.index(type(operator))]() for pair in found), None)


def _changes(node):
    match node:
        case ast.Compare(ops=operators):
            for kind, pairs in (("negate conditional", _OPPOSITES), ("boundary", _BOUNDARIES)):
                for place, operator in enumerate(operators):
                    if new := _partner(operator, pairs):
                        changed = [*operators[:place], new, *operators[place + 1 :]]
                        yield kind, _with(node, ops=changed)
        case ast.If(test=test) if not any(isinstance(n, ast.Compare) for n in ast.walk(test)):
            yield "negate conditional", _with(node, test=ast.UnaryOp(ast.Not(), test))
        case ast.BinOp(op=operator):
            for pairs in (_ARITHMETIC, _OTHER_ARITHMETIC):
                if new := _partner(operator, pairs):
                    yield "math", _with(node, op=new)
        case ast.BoolOp(op=ast.Or(), values=[first, second]):
            yield "negate conditional", ast.IfExp(first, second, first)
        case ast.AugAssign(op=operator) if new := _partner(operator, _ARITHMETIC):
            yield "increment", _with(node, op=new)
            yield "void call", ast.Pass()
        # Storing into a dictionary is a call of `put` in Java.
        case ast.Expr(value=ast.Call() | ast.Await()) | ast.Assign(targets=[ast.Subscript()]):
            yield "void call", ast.Pass()
        case ast.Return(value=ast.Call(func=ast.Attribute(attr="json_response")) as reply):
            # PIT makes an object null, or else empty.
            emptied = ast.parse(f"type({ast.unparse(reply.args[0])})()", mode="eval").body
            for body in (*_other_values(reply.args[0]), emptied):
                yield "return value", _with(node, value=_with(reply, args=[body]))
        case ast.Return(value=ast.expr() as value):
            for other in _other_values(value):
                yield "return value", _with(node, value=other)


def _other_values(value):
    """Change the whole value, and each field of a literal, which in Java a getter would return."""
    yield ast.Call(ast.Name("other_value"), [value], [])
    if isinstance(value, ast.Dict):
        for place, field in enumerate(value.values):
            for other in _other_values(field) if value.keys[place] else ():
                yield _with(
                    value, values=[*value.values[:place], other, *value.values[place + 1 :]]
                )
