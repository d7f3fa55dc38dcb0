"""page.py RESULTS [MODELS]: how quick report.html is, with the models of a run copied until there are 18,000."""

import itertools
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace
from playwright.sync_api import sync_playwright

from ovaction.reports.folder import REPORT, read_results, write_reports

ROUNDS = 5
DRAWN = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def enlarged(run, count):
    originals = itertools.islice(itertools.cycle(run.models), count)
    models = [replace(model, id=f"{number // len(run.models)}/{model.id}") for number, model in enumerate(originals)]
    return replace(run, models=tuple(models))


def steps(page, url, last_id):
    """What a reader does, in order."""
    search = page.get_by_label("Search models")
    return {
        "open the page": lambda: page.goto(url),
        "the first search": lambda: search.fill("resize"),
        "a further search": lambda: search.fill("resize cubic"),
        "search for an operator": lambda: search.fill("op:Conv"),
        "clear the search": lambda: search.fill(""),
        "the Operators tab": lambda: page.get_by_role("tab", name="Operators").dispatch_event("click"),
        "follow a link to the last model": lambda: page.goto(f"{url}#model={quote(last_id, safe='')}"),
    }


def main(results, count=18_000):
    run = enlarged(read_results(Path(results)), int(count))
    seconds = {}
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        started = time.perf_counter()
        write_reports(run, Path(folder))
        written = time.perf_counter() - started
        report = Path(folder) / REPORT
        print(f"{len(run.models):,} models: all reports written in {written:.2f} s")
        print(f"{REPORT} has {report.stat().st_size / 1e6:.1f} MB\n")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(ROUNDS):
            page = browser.new_page(offline=True)
            for name, step in steps(page, report.as_uri(), run.models[-1].id).items():
                started = time.perf_counter()
                step()
                page.evaluate(DRAWN)
                seconds.setdefault(name, []).append(time.perf_counter() - started)
            assert page.locator(".wanted .name").inner_text().startswith(run.models[-1].id)
            page.close()
    print(f"| step | ms until it is drawn, median of {ROUNDS} |\n| --- | --- |")
    for name, times in seconds.items():
        print(f"| {name} | {statistics.median(times) * 1e3:.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
