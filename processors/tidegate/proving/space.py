"""The variables of one action's calls, what is known of them, and the solver's answers.

A set is a function that says what is in it, so it may have any size. "Every member is so" becomes a
flag. If the flag is false, a witness is a member that is not so. If it is true, the statement holds
for each term that the set was asked about. Those terms are all that a formula can tell apart, so
this is exact, and a solution's sets are finite.
"""

import itertools
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

import z3

from tidegate.proving.terms import Term, both, constant, implies, negated, value_of

_MOST_CORRECTIONS = 30
_IDLE = {each.sort(): each for each in (constant(""), constant(0), constant(False))}


class Wish(IntEnum):
    """How much an example needs a preference. Preferences never bear on a proof."""

    TIDY = 1
    READABLE = 2
    REAL = 3


@dataclass
class _Statement:
    flag: Term
    members: "Members"
    holds: Callable[[Term], Term]
    applied: int = 0  # To how many of the terms that the set was asked about.


class Space:
    """`gaps` names what was not translated."""

    def __init__(self, seconds: float) -> None:
        self.gaps: set[str] = set()
        self._seconds = seconds
        self._numbers = itertools.count()
        self._known: list[Term] = []
        self._late: list[Callable[[], Term]] = []
        self._wishes: list[tuple[Wish, Term]] = []
        self._shared: dict[Hashable, Any] = {}
        self._statements: list[_Statement] = []
        self._checks: list[tuple[Term, Term, Callable[[Any], bool]]] = []

    def variable(self, sort: Term) -> Term:
        return z3.Const(self.new_name(), sort)

    def new_name(self) -> str:
        return f"v{next(self._numbers)}"

    def shared(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """The same question about the same value has one answer, whichever policy asks."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def unknown(self, what: str, *, likely: bool | None = None) -> Term:
        self.gaps.add(what)
        flag = self.variable(z3.BoolSort())
        if likely is not None:
            self.prefer(flag == likely, Wish.REAL)
        return flag

    def checked(self, what: str, term: Term, test: Callable[[Any], bool]) -> Term:
        """An unknown that `test` can settle for any one value of `term`."""
        flag = self.unknown(what)
        self._checks.append((term, flag, test))
        return flag

    def know(self, fact: Term) -> None:
        self._known.append(fact)

    def know_later(self, fact: Callable[[], Term]) -> None:
        """For a fact about all fields or members, of which more may yet be named."""
        self._late.append(fact)

    def prefer(self, wish: Term, need: Wish = Wish.TIDY) -> None:
        self._wishes.append((need, wish))

    def every(self, members: "Members", holds: Callable[[Term], Term]) -> Term:
        flag, witness = self.variable(z3.BoolSort()), self.variable(members.sort)
        self.know(implies(negated(flag), both(members.has(witness), negated(holds(witness)))))
        # The solver is slow over strings that nothing binds, so an idle witness gets a value.
        self.know(implies(flag, witness == _IDLE[members.sort]))
        self._statements.append(_Statement(flag, members, holds))
        return flag

    def is_impossible(self, question: Term) -> bool:
        """True only with a proof."""
        return bool(self._check(self._solver(question), self._deadline()) == z3.unsat)

    def solve(self, question: Term) -> z3.ModelRef | Literal["impossible", "gave up"]:
        solver, deadline = self._solver(question), self._deadline()
        for _ in range(_MOST_CORRECTIONS):
            if (answer := self._check(solver, deadline)) != z3.sat:
                return "impossible" if answer == z3.unsat else "gave up"
            model = self._preferred(solver, deadline)
            if not (corrections := self._corrections(model)):
                break
            self._known += corrections
            solver.add(corrections)
        return model

    def _deadline(self) -> float:
        return time.monotonic() + self._seconds

    def _solver(self, question: Term) -> z3.Solver:
        # To apply a statement about one set can ask another about the same term.
        while behind := [s for s in self._statements if s.applied < len(s.members.asked)]:
            for statement in behind:
                for term in list(statement.members.asked.values())[statement.applied :]:
                    statement.applied += 1
                    member = both(statement.flag, statement.members.has(term))
                    self.know(implies(member, statement.holds(term)))
        solver = z3.Solver()
        solver.add(z3.And(question, *self._known, *(fact() for fact in self._late)))
        return solver

    def _check(self, solver: z3.Solver, deadline: float, *assumed: Term) -> Any:
        if (milliseconds := int((deadline - time.monotonic()) * 1000)) <= 0:
            return z3.unknown
        solver.set(timeout=milliseconds)
        return solver.check(*assumed)

    def _preferred(self, solver: z3.Solver, deadline: float) -> z3.ModelRef:
        """Grant the wishes in order of need, each unless it conflicts with those before it."""
        model, flags = solver.model(), []
        for number, (_, wish) in enumerate(sorted(self._wishes, key=lambda each: -each[0])):
            flags.append((z3.Bool(f"wish{number}"), wish))
            solver.add(z3.Implies(*flags[-1]))
        granted: list[Term] = []
        for flag, wish in flags:
            if not value_of(model, wish):
                # One hard wish must leave time for the others.
                soon = min(deadline, time.monotonic() + self._seconds / 4)
                if self._check(solver, soon, *granted, flag) != z3.sat:
                    continue
                model = solver.model()
            granted.append(flag)
        return model

    def _corrections(self, model: z3.ModelRef) -> list[Term]:
        corrections = []
        for term, flag, test in self._checks:
            value = value_of(model, term)
            if (truth := test(value)) != value_of(model, flag):
                corrections.append(z3.Implies(term == constant(value), flag == truth))
        return corrections


class Members:
    """A set of strings, of integers or of booleans."""

    def __init__(self, space: Space, sort: Term) -> None:
        self.sort = sort
        self.asked: dict[int, Term] = {}
        self._contains = z3.Function(space.new_name(), sort, z3.BoolSort())
        self.is_empty = space.every(self, lambda _: constant(False))
        space.prefer(self.is_empty, Wish.READABLE)
        few = space.variable(z3.BoolSort())
        one = space.variable(sort)
        space.know_later(
            lambda: implies(
                few, both(*(implies(self.has(term), term == one) for term in self.asked.values()))
            )
        )
        space.prefer(few)

    def has(self, term: Term) -> Term:
        self.asked.setdefault(term.get_id(), term)
        return self._contains(term)

    def least_size(self) -> Term:
        """How many different members the terms asked about come to."""
        terms = list(self.asked.values())
        firsts = [
            both(self.has(term), *(term != earlier for earlier in terms[:number]))
            for number, term in enumerate(terms)
        ]
        return z3.Sum([z3.If(first, 1, 0) for first in firsts])

    def value(self, model: z3.ModelRef) -> list[Any]:
        terms = self.asked.values()
        return sorted({value_of(model, t) for t in terms if value_of(model, self._contains(t))})
