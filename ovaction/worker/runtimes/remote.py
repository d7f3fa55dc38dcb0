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
    """Its helper holds the parts of one model at a time, so it ends when a session of another model starts."""

    def __init__(self, version: "Version") -> None:
        self._timeout, self._numbers = version.settings.timeout, itertools.count()
        if version.on_reference:
            self._helper = version.context.helper("ovaction.worker.cases.generate.make")
        else:
            self._helper = version.context.helper("ovaction.worker.runtimes.on_openvino", version.openvino)
        self._path, self._lock = version.model.path, version.context.helper_lock
        self.precision: str = self._call(OpenSession(version.model, version.settings, version.on_reference))
        version.context.callback(self._helper.release)

    def run(self, inputs: list[Value]) -> list[Value]:
        return self.new_request()(inputs)

    def new_request(self) -> Request:
        return functools.partial(self._run_on, next(self._numbers))

    def _run_on(self, request: int, inputs: list[Value]) -> list[Value]:
        outputs: list[Value] = self._call(RunSession(request, pickle.dumps((self._path, inputs))))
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
_requests: dict[str, Callable[[int], Request]] = {}  # by the path of each part, and then by number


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

    path = job.model.path
    for other in [other for other in _requests if other == path or other not in job.model.parts.values()]:
        del _requests[other]
    version = version_of(job.model, job.settings, Hooks(), context)
    if job.on_reference:
        if job.settings.reference == "none" or job.model.is_ir:
            raise Fault("no-reference", "OpenVINO doesn't run it, and it has no reference.")
        reference = REFERENCES[job.settings.reference](version.path)
        run = reference.open(reference.read())
        _requests[path] = lambda _: run
        return "f32"
    session = version.compiled()
    _requests[path] = functools.lru_cache(_MOST_REQUESTS)(lambda _: session.new_request())
    return session.precision


def _run(job: RunSession) -> list[Value]:
    path, inputs = pickle.loads(job.inputs)
    if path not in _requests:
        raise Fault("execute-error", "Its process gave out on earlier inputs.")
    return _requests[path](job.request)(inputs)
