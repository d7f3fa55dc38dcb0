"""A zoo as a `unittest.TestCase`."""

import hashlib
import re
import unittest
from collections import Counter
from collections.abc import Callable

from ovaction.api.open_zoo import TESTS, OpenZoo, Test, failure_text
from ovaction.config.options import Options
from ovaction.config.plan import Plan
from ovaction.reports.evidence import reason_code
from ovaction.reports.headlines import unchecked
from ovaction.text import log_safe, one_line

# unittest leaves the frames of such a module out of a failure, where they would bury the message.
__unittest = True


def case_class(options: Options, module: str) -> type[unittest.TestCase]:
    session = OpenZoo(options)

    class ModelZooTest(unittest.TestCase):
        @classmethod
        def setUpClass(cls) -> None:
            cls.addClassCleanup(session.close)
            session.start()

    ModelZooTest.__module__, ModelZooTest.__qualname__ = module, ModelZooTest.__name__
    for plan, name in zip(session.plans, _names([plan.model.id for plan in session.plans]), strict=True):
        for test in TESTS:
            method = _method(session, plan, test)
            method.__name__ = f"test_{test}_{name}"
            setattr(ModelZooTest, method.__name__, method)
    return ModelZooTest


def _names(ids: list[str]) -> list[str]:
    """Identifiers, so that a test can be named on a command line. Ids that would share one get their digests too."""
    plain = [re.sub(r"\W+", "_", re.sub(r"(/model)?\.onnx$", "", model_id)) for model_id in ids]
    uses = Counter(plain)
    return [
        name if uses[name] == 1 else f"{name}_{hashlib.sha256(ascii(model_id).encode()).hexdigest()[:8]}"
        for name, model_id in zip(plain, ids, strict=True)
    ]


def _method(session: OpenZoo, plan: Plan, test: Test) -> Callable[[unittest.TestCase], None]:
    label = log_safe(one_line(plan.model.id))

    def method(case: unittest.TestCase) -> None:
        model, outcome = session.outcome(plan, test)
        if outcome.kind == "skipped":
            case.skipTest(log_safe(outcome.message))
        elif outcome.kind == "failure":
            case.fail(f"{label}: {failure_text(model, outcome)}")
        elif outcome.kind == "error":
            raise RuntimeError(f"{label}: {failure_text(model, outcome)}")
        elif test == "execution" and unchecked(model):
            print(f"{label} passed with no value checked: {reason_code(model)}")

    method.__doc__ = f"{test}[{label}]"
    return method
