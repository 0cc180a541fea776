"""Make every small edit of every solution, and see that the hidden tests notice.

An edit that changes nothing that the notebook states is listed, with the reason, in the
assignment's samples.py as `HARMLESS`. Any other survivor makes this command fail.
"""

import ast
import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import typer

from autograder.authoring.assignment import assignment_names, load
from autograder.authoring.master import SOLUTION, grade_id
from autograder.judging.judge import judge_for
from autograder.judging.setup import Setup
from autograder.sandbox.statements import statements_of

OPERATORS: dict[type, list[type]] = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Div, ast.Add],
    ast.Div: [ast.Mult],
    ast.FloorDiv: [ast.Mod],
    ast.Mod: [ast.FloorDiv],
    ast.Pow: [ast.Mult],
    ast.BitAnd: [ast.BitOr],
    ast.BitOr: [ast.BitAnd],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.LtE],
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.GtE],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
}
PAIRS = "maximum:minimum max:min amax:amin argmax:argmin sum:mean prod:sum any:all exp:log "
PAIRS += "sigmoid:tanh floor:ceil cumsum:cumprod cummax:cummin zeros:ones int64:int32"
OPPOSITES = {a: b for pair in PAIRS.split() for a, b in (pair.split(":"), pair.split(":")[::-1])}


def variants(node: ast.AST) -> Iterator[ast.AST]:
    """The node with one operator, constant, axis, function or order changed, or a step left out."""

    def changed(**fields: object) -> ast.AST:
        other = copy.copy(node)
        vars(other).update(fields)
        return other

    match node:
        case ast.BinOp() | ast.BoolOp() | ast.AugAssign():
            yield from (changed(op=op()) for op in OPERATORS.get(type(node.op), []))
        case ast.Compare(ops=[op]):
            yield from (changed(ops=[other()]) for other in OPERATORS.get(type(op), []))
        case ast.Constant(value=bool(value)):
            yield changed(value=not value)
        case ast.Constant(value=int(number) | float(number)):
            yield from (changed(value=number + step) for step in (1, -1))
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.Attribute(attr=name) if name in OPPOSITES:
            yield changed(attr=OPPOSITES[name])
        case ast.Name(id=name) if name in OPPOSITES:
            yield changed(id=OPPOSITES[name])
        case ast.Call(func=ast.Attribute(attr="tolist")):
            pass  # a tensor indexes and iterates as a list does
        case ast.Call(func=ast.Attribute(value=subject)) if ast.unparse(subject) != "torch":
            yield subject
        case ast.Tuple(elts=[first, *rest]) | ast.List(elts=[first, *rest]) if rest:
            yield changed(elts=[*rest, first])


def mutants(source: str) -> Iterator[tuple[str, str]]:
    """Each edit of the cell's solution lines: the new line, and the new cell."""
    spans = [m.span(2) for m in SOLUTION.finditer(source)]
    lines = source.encode().splitlines(keepends=True)
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.expr | ast.AugAssign):
            continue
        before = (
            b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
        ).decode()
        after = source[len(before) + len(ast.get_source_segment(source, node) or "") :]
        if any(start <= len(before) < end for start, end in spans):
            for variant in variants(node):
                text = ast.unparse(variant)
                if isinstance(variant, ast.Tuple) and source[len(before)] != "(":
                    text = text.removeprefix("(").removesuffix(")")
                elif isinstance(variant, ast.BinOp | ast.BoolOp) or text.startswith("-"):
                    text = f"({text})"
                mutant = before + text + after
                yield mutant.splitlines()[node.lineno - 1].strip(), mutant


def main(names: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    survivors = 0
    for name in names or assignment_names():
        assignment = load(name)
        judge = judge_for(Setup(name, assignment.course, "kernel", (), digest=""))
        harmless = getattr(assignment.module("samples"), "HARMLESS", {})
        counts = dict.fromkeys(["caught", "harmless", "survived"], 0)
        cells = {grade_id(cell): cell.source for cell in assignment.master().cells}
        for exercise in (e for e in assignment.exercises if e.names):
            for line, mutant in list(mutants(cells[exercise.answer_id])):
                edited = statements_of(mutant, 0)
                if any(statement.kind == "invalid" for statement in edited):
                    continue
                right = assignment.solution_programs
                programs = {name: right[name] + edited for name in exercise.names}
                tester = judge.tester(exercise, replace(judge.solution, answers=programs))
                if any(v.problem for v in tester.verdicts(assignment.cases_of(exercise))):
                    counts["caught"] += 1
                elif line in harmless:
                    counts["harmless"] += 1
                else:
                    counts["survived"] += 1
                    print(f"  {exercise.id} misses: {line}", flush=True)
        print(f"{name}: {counts}", flush=True)
        survivors += counts["survived"]
    raise typer.Exit(bool(survivors))


if __name__ == "__main__":
    typer.run(main)
