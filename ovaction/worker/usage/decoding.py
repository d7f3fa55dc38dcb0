"""A decoder's calls for a short passage, which any other session of the model can then be given."""

from collections.abc import Callable

from ovaction.worker.drivers.decoder import Driver
from ovaction.worker.drivers.recognise import recognise
from ovaction.worker.faults import unless_faulty
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version
from ovaction.worker.usage.trials import Calls, Trial, in_turn

_PROMPT, _STEPS = 8, 4


class _NotingSession:
    """A session that notes the calls of its latest request."""

    def __init__(self, session: Session) -> None:
        self._session, self.precision, self.run = session, session.precision, session.run
        self.inputs: Calls = []
        self.outputs: Calls = []

    def new_request(self) -> Callable[[list[Value]], list[Value]]:
        request, self.inputs, self.outputs = self._session.new_request(), [], []

        def call(inputs: list[Value]) -> list[Value]:
            self.inputs.append(inputs)
            self.outputs.append(request(inputs))
            return self.outputs[-1]

        return call


def decoding_trial(version: Version, session: Session) -> Trial | None:
    """None unless the model is a decoder that runs. Only its logits have a plain answer."""
    decoder = recognise(version, session)
    if decoder is None:
        return None

    def only_logits(answers: Calls) -> Calls:
        return [[value if at == decoder.logits else None for at, value in enumerate(outputs)] for outputs in answers]

    recorder = _NotingSession(session)
    driver = Driver(decoder, session).on(recorder)
    with unless_faulty():
        # Tokens that come again make a model lean on its context.
        tokens, run = driver.seeded(_PROMPT - 2) * 2, driver.start()
        run.feed([tokens[:_PROMPT]])
        for token in tokens[_PROMPT:][: _STEPS * decoder.has_cache]:
            run.feed([[token]])
        expected = only_logits(recorder.outputs)
        return Trial(recorder.inputs, expected, lambda calls: only_logits(in_turn(session, calls)), of_logits=True)
    return None
