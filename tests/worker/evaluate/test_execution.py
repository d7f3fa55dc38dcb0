"""How sets share an infer request, and which failure a result leads with. The engines here are faulty on purpose."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from zoos import X, one_op, write

from ovaction.config.plan import Settings
from ovaction.worker.checks.advice import with_unset_memory_marked
from ovaction.worker.checks.execution import Execution
from ovaction.worker.checks.own_sets import InputSet
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.metrics.output_rules import OutputRules
from ovaction.worker.model.data_sets import LoadedSet
from ovaction.worker.model.values import fingerprint
from ovaction.worker.runtimes.sessions import OtherBackend

DEFAULT = OutputRules(["y"], Settings())


class Session:
    """Negates its input. `spoil` takes that output, and the inputs that the request has had before."""

    has_requests = True

    def __init__(self, spoil=lambda output, earlier: output):
        self.spoil, self.requests = spoil, []

    def new_request(self):
        earlier = []
        self.requests.append(earlier)

        def run(inputs):
            if inputs[0].size == 1:
                raise Fault("execute-error", "It is too small")
            output = self.spoil(-inputs[0], list(earlier))
            earlier.append(inputs[0])
            return [output]

        return run


def a_set(name, x=X, y=None, **more):
    return InputSet(name, lambda: LoadedSet(name, [x], [-x if y is None else y]), more.pop("held_to", DEFAULT), **more)


def outcomes(result):
    return [(check.data_set, check.fault) for check in result.checks]


def test_one_request_serves_every_set_and_the_first_again():
    session = Session()
    result = Execution(session, reuse=True).run([a_set("a"), a_set("b", X + 1)])
    assert outcomes(result) == [("a", None), ("b", None)]
    assert np.array_equal([request[:3] for request in session.requests], [[X, X + 1, X]])


def raises_when_used(output, earlier):
    if earlier:
        raise Fault("execute-error", "Stale state")
    return output


@pytest.mark.parametrize(
    ("spoil", "reason", "expected"),
    [
        (lambda y, earlier: y + (len(earlier) == 1), "mismatch", [("a", None), ("b", "values")]),
        (lambda y, earlier: y + (len(earlier) == 2), "mismatch", [("a", "values"), ("b", None)]),
        (raises_when_used, "execute-error", [("a", None), ("b", "error")]),
    ],
)
def test_a_fault_of_only_a_reused_request_says_so(spoil, reason, expected):
    result = Execution(Session(spoil), reuse=True).run([a_set("a"), a_set("b", X + 1)])
    assert (result.reason, outcomes(result)) == (reason, expected)
    assert "only on an infer request that has run before" in result.message


def test_a_fault_of_a_fresh_request_too_names_no_request():
    result = Execution(Session(), reuse=True).run([a_set("a"), a_set("b", y=X)])
    assert outcomes(result) == [("a", None), ("b", "values")]
    assert "request" not in result.message


@pytest.mark.parametrize(("spoil", "unstable"), [(lambda y, _: np.empty(4096, "f"), True), (lambda y, _: y * 0, False)])
def test_an_output_of_unset_memory_is_marked_as_unstable(spoil, unstable):
    session, sets = Session(spoil), [a_set("a", np.ones(4096, "f"))]
    result = with_unset_memory_marked(Execution(session).run(sets), sets, session)
    assert (result.checks[0].unstable, "never set" in result.message) == (unstable, unstable)


def unreadable():
    raise bad_data("It is cut off.")


@pytest.mark.parametrize(
    ("origin", "stage", "reason"), [("shipped", "execute", "bad-test-data"), ("generated", "compare", "mismatch")]
)
def test_an_unusable_set_stops_no_other_and_leads_only_if_it_is_plain(origin, stage, reason):
    sets = [
        a_set("wrong", y=X),
        InputSet("cut", unreadable, DEFAULT, origin=origin),
        a_set("small", X[0, :1], origin=origin),
        a_set("good"),
    ]
    result = Execution(Session(), reuse=True).run(sets)
    assert [check.fault for check in result.checks] == ["values", "bad-data", "error", None]
    assert (result.stage, result.reason) == (stage, reason)


def test_a_death_would_leave_the_earlier_checks_and_blame_the_running_set():
    told = []
    Execution(Session(), lambda stage, checks: told.append(checks), reuse=True).run([a_set("a"), a_set("b")])
    assert [[(c.data_set, c.fault) for c in checks] for checks in told if checks] == [
        [("a", "error")],
        [("a", None), ("b", "error")],
        [("a", "error"), ("b", None)],
    ]


@pytest.mark.parametrize(
    ("error", "reason", "said"),
    [
        (SystemExit(3), "bad-test-data", "called sys.exit(3)"),
        (KeyboardInterrupt(), "bad-test-data", "raised KeyboardInterrupt"),
        (KeyError("y"), "bad-test-data", "raised KeyError: 'y'"),
    ],
)
def test_whatever_a_postprocess_function_raises_reads_as_what_it_is(error, reason, said):
    def function(outputs):
        raise error

    result = Execution(Session()).run([a_set("a", held_to=OutputRules(["y"], Settings(), [function]))])
    assert result.reason == reason
    assert said in result.message


def test_a_postprocess_function_may_change_its_argument():
    def doubled(outputs):
        outputs[0] *= 2
        return outputs

    comparison = OutputRules(["y"], Settings(from_reference=True), [doubled])
    assert not Execution(Session(), reuse=True).run([a_set("a", held_to=comparison)]).failed


def test_a_backend_that_exits_is_that_models_failure(tmp_path):
    class Exits:
        def prepare(self, model, device):
            raise SystemExit("no licence")

    model = one_op()
    with pytest.raises(Fault, match=r"The backend called sys\.exit\('no licence'\)") as raised:
        OtherBackend(Exits(), "CPU").load(str(write(tmp_path / "m.onnx", model)), model.graph, ())
    assert raised.value.reason == "import-error"


SMALL = arrays(st.sampled_from([np.int8, np.uint8, np.int16]), array_shapes(min_dims=0, min_side=0, max_side=2))


@given(st.lists(SMALL, max_size=2), st.lists(SMALL, max_size=2))
def test_a_digest_is_equal_just_where_types_shapes_and_values_are(some, others):
    def facts(values):
        return [(value.dtype, value.shape, value.tolist()) for value in values]

    assert (fingerprint(some) == fingerprint(others)) == (facts(some) == facts(others))
    assert fingerprint(some) == fingerprint([value.copy(order="F") for value in some])


def test_samples_run_before_generated_sets_and_keep_their_place_in_the_result():
    session, sets = Session(), [a_set("made", origin="generated"), a_set("real", X + 1, origin="sample")]
    assert outcomes(Execution(session).run(sets)) == [("made", None), ("real", None)]
    assert np.array_equal(session.requests, [[X + 1], [X]])
