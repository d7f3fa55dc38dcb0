"""A session in a helper process: on the reference, or on another release of OpenVINO than the worker's own."""

import functools
import itertools
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ovaction.protocol import OpenSession, RunSession, SessionAnswer
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.model.values import Value

if TYPE_CHECKING:
    from ovaction.worker.runtimes.version import Version

Request = Callable[[list[Value]], list[Value]]


class RemoteSession:
    """Its helper holds one model at a time, so it ends when the next such session starts."""

    def __init__(self, version: "Version") -> None:
        self._timeout, self._numbers = version.settings.timeout, itertools.count()
        if version.on_reference:
            self._helper = version.context.helper("ovaction.worker.cases.generate.make")
        else:
            self._helper = version.context.helper("ovaction.worker.runtimes.on_openvino", version.openvino)
        self._lock = version.context.helper_lock
        self.precision: str = self._call(OpenSession(version.model, version.settings, version.on_reference))
        version.context.callback(self._helper.release)

    def run(self, inputs: list[Value]) -> list[Value]:
        return self.new_request()(inputs)

    def new_request(self) -> Request:
        return functools.partial(self._run_on, next(self._numbers))

    def _run_on(self, request: int, inputs: list[Value]) -> list[Value]:
        outputs: list[Value] = self._call(RunSession(request, pickle.dumps(inputs)))
        return outputs

    def _call(self, job: OpenSession | RunSession) -> Any:
        with self._lock:
            ending = self._helper.call(job, self._timeout)
        if not isinstance(ending.answer, SessionAnswer):
            raise Fault("execute-error", f"Its process gave out: {ending.how}.")
        if ending.answer.reason:
            raise Fault(ending.answer.reason, ending.answer.message)
        return pickle.loads(ending.answer.value)


_MOST_REQUESTS = 4  # that keep their state
_request_numbered: Callable[[int], Request] | None = None


def serve_session(job: OpenSession | RunSession, context: Context) -> SessionAnswer:
    """The helper's end."""
    try:
        return SessionAnswer(pickle.dumps(_open(job, context) if isinstance(job, OpenSession) else _run(job)))
    except Exception as error:
        fault = fault_from(error, "execute-error")
        return SessionAnswer(reason=fault.reason, message=fault.message)


def _open(job: OpenSession, context: Context) -> str:
    from ovaction.protocol import Hooks
    from ovaction.worker.runtimes.reference import REFERENCES
    from ovaction.worker.runtimes.version import version_of

    global _request_numbered
    _request_numbered = None
    version = version_of(job.model, job.settings, Hooks(), context)
    if job.on_reference:
        if job.settings.reference == "none" or job.model.is_ir:
            raise Fault("no-reference", "OpenVINO doesn't run it, and it has no reference.")
        reference = REFERENCES[job.settings.reference](version.path)
        run = reference.open(reference.read())
        _request_numbered = lambda _: run  # noqa: E731
        return "f32"
    session = version.compiled()
    _request_numbered = functools.lru_cache(_MOST_REQUESTS)(lambda _: session.new_request())
    return session.precision


def _run(job: RunSession) -> list[Value]:
    if _request_numbered is None:
        raise Fault("execute-error", "Its process gave out on earlier inputs.")
    return _request_numbered(job.request)(pickle.loads(job.inputs))
