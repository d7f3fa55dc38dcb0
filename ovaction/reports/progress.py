"""What a run tells its caller while it goes. This base class ignores it all."""

from ovaction.records.runs import Judged


class Progress:
    def downloading(self, label: str, done: int, total: int | None) -> None:
        """Called from any thread, often."""

    def started(self, models: int) -> None:
        """The sources are on disk, and this many models are selected."""

    def running(self, model_id: str) -> None:
        """A worker has taken this model. Called again for each further attempt."""

    def finished(self, model: Judged) -> None:
        """The model has its verdict."""

    def advanced(self, model_id: str, done: int, total: int) -> None:
        """A long run of samples, or of decoding, has come this far. Called often."""

    def explaining(self, model_id: str) -> None:
        """Every model has its verdict, and a worker is looking for this one's faulty node."""

    def announce(self, text: str) -> None:
        """The run enters a further phase, which this line names."""

    def comparing(self, model_id: str) -> None:
        """This model is being run on the other side, or compared with what it was there."""

    def timing(self, model_id: str) -> None:
        """The two sides of this model are taking turns to be timed."""
