"""How the comparison of two embedders' neighbours grows with the number of vectors.

    python benchmarks/neighbours.py [COUNT...]

It times the agreement of made-up vectors of 384 values, which wait on disk as a model's do. No model runs.
"""

import functools
import multiprocessing
import resource
import sys
import time
from types import SimpleNamespace

import numpy as np

from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.context import Context
from ovaction.worker.tasks.embed import Embedding
from ovaction.worker.tasks.search import SearchAnswer
from ovaction.worker.tasks.task import Evidence


def compared(count):
    random, context, old, new = np.random.default_rng(0), Context(), {}, {}
    for index in range(count):
        sample = ListedSample(str(index), index.to_bytes(16), None, functools.partial(Sample, str(index)))
        vector, noise = random.standard_normal((2, 1, 384), np.float32)
        old[sample] = context.put_aside(SearchAnswer(sample.digest, vector, {}))
        new[sample] = context.put_aside(SearchAnswer(sample.digest, vector + 0.02 * noise, {}))
    setup, started = SimpleNamespace(samples=list(old)), time.perf_counter()
    evidence = Evidence(Embedding(setup), setup.samples, lambda one: old[one](), lambda one: new[one](), 0.1)
    agreed = Embedding(setup).agreement(evidence)
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, agreed.in_words


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (10_000, 100_000)):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, peak, words = pool.apply(compared, (count,))
        print(f"{count:>8,} vectors {seconds:6.1f} s {1e6 * seconds / count:5.0f} us each {peak:5.0f} MiB  {words}")
