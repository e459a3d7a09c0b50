"""What a policy does for every possible call, answered by the Z3 solver.

Two rules hold throughout:

1. Every real call is a solution of the formulas. What is not translated becomes an unknown, which
   the solver may set as it likes. So "no such call" is a proof.
2. A solution may be no real call. So it counts only once the gateway has given the same verdict.

Anything else is "cannot tell".
"""

from importlib.util import find_spec

from tidegate.errors import MissingExtraError

if find_spec("z3") is None:
    raise MissingExtraError("Proving a policy", "prove")
