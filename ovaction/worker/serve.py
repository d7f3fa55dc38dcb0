"""A worker's life: take a job, answer, release the model, and say whether it is fit for another."""

import gc
import os
import pickle
from multiprocessing.connection import Connection

from ovaction.pool.launcher import Setup
from ovaction.protocol import (
    Answer,
    Check,
    ChooseInputs,
    CompareModels,
    Explain,
    Idle,
    Job,
    ListData,
    Listed,
    LoadModel,
    MakeData,
    MendCopy,
    OpenSession,
    Probe,
    RecordData,
    RunSession,
    TakeTurn,
)
from ovaction.worker.check import check
from ovaction.worker.context import Context, memory, reset_peak_memory
from ovaction.worker.model.onnx_file import locations_named_by

_MOST_GROWTH = 384 * 2**20


def serve(channel: Connection, setup: Setup, stage_file: int) -> None:
    at_birth = memory("RssAnon")
    # A full collection walks every sample, and at the usual rate those took two fifths of a large comparison.
    gc.set_threshold(20_000, 10, 100)
    while True:
        job = pickle.loads(channel.recv_bytes())
        reset_peak_memory()
        with Context(channel, setup, stage_file) as context:
            context.send(_answer(job, context))
        keeps_its_model = isinstance(job, LoadModel | TakeTurn | OpenSession | RunSession)
        has_grown = memory("RssAnon") - at_birth > _MOST_GROWTH and not keeps_its_model
        context.send(Idle(context.spent or has_grown))


def _answer(job: Job, context: Context) -> Answer:
    match job:
        case Check():
            return check(job, context)
        case ListData():
            return Listed(tuple(map(os.fsencode, locations_named_by(job.path))))
        case Probe():
            from ovaction.worker.runtimes.probe import probe

            return probe(job)
        case MakeData():
            from ovaction.worker.cases.generate.make import make_data

            return make_data(job, context)
        case RecordData():
            from ovaction.worker.recording import record

            return record(job, context)
        case Explain():
            from ovaction.worker.explain.diagnose import explain

            return explain(job, context)
        case MendCopy():
            from ovaction.worker.explain.quantization.mending import mend

            return mend(job, context)
        case CompareModels():
            from ovaction.worker.compare.versions import compare_models

            return compare_models(job, context)
        case OpenSession() | RunSession():
            from ovaction.worker.runtimes.remote import serve_session

            return serve_session(job, context)
        case ChooseInputs() | LoadModel() | TakeTurn():
            from ovaction.worker.timing import answer

            return answer(job, context)
