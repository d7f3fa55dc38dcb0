"""The page in Firefox, and as CI servers show it."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect
from reports.page.firefox import started, until
from reports.page.reading import fits, opened
from reports.page.test_samples import unlabelled
from reports.runs import changed, mixed_run, nine_changes, run_of, unsupported

from ovaction.records.runs import Weakening
from ovaction.reports.html import render_html

JENKINS = "sandbox; default-src 'none'; img-src 'self'; style-src 'self'"


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with started(
        shutil.which("firefox-esr") or pytest.skip("firefox-esr is not on PATH"), tmp_path_factory.mktemp("profile")
    ) as driver:
        yield driver


@pytest.fixture
def serve():
    """Returns the address of a server that has the run's report, and the same in frames."""
    files = {
        "/frame": b'<!doctype html><iframe sandbox src="report" width="900" height="600"></iframe>',
        "/frame-with-scripts": b'<!doctype html><iframe sandbox="allow-scripts" src="report" height="600"></iframe>',
    }

    class Artifacts(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            if self.path == "/jenkins":
                self.send_header("Content-Security-Policy", JENKINS)
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

        def log_message(self, *_):
            pass

    def address_of(run):
        files["/report"] = files["/jenkins"] = render_html(run)
        return f"http://127.0.0.1:{server.server_port}"

    with ThreadingHTTPServer(("127.0.0.1", 0), Artifacts) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield address_of
        server.shutdown()


def many_failures():
    return run_of(*(unsupported(f"m{i:02}", cause=f"Op{i % 30}") for i in range(60)), changed())


def untold(text):
    """The failures that no line gives with its cause."""
    causes = {model.id: model.cause or "logits" for model in many_failures().models}
    lines = text.splitlines()
    return [name for name, cause in causes.items() if not any(name in line and cause in line for line in lines)]


def test_a_sandbox_without_scripts_gives_the_answer_and_each_failure_and_one_with_them_the_whole_page(browser, serve):
    server, page = serve(many_failures()), browser.new_page()
    for path in ("/frame", "/jenkins"):
        page.goto(server + path)
        shown = page.frames[-1]
        assert "Gate failed" in shown.inner_text("h1")
        assert untold(shown.inner_text("#without-script")) == []
        assert fits(shown)

    page.goto(server + "/frame-with-scripts")
    shown = page.frames[-1]
    shown.get_by_label("Search models").fill("m59")
    expect(opened(shown)).to_have_text("m59")
    page.close()


def test_firefox_gives_the_answer_in_a_sandbox_and_draws_every_kind_of_result_outside_one(firefox, serve, tmp_path):
    server = serve(many_failures())
    for path, frame in (("/frame", 0), ("/jenkins", None)):
        firefox.send("Navigate", url=server + path)
        firefox.send("SwitchToFrame", id=frame)
        assert "Gate failed" in firefox.on("h1", "GetElementText")
        assert untold(firefox.on("#without-script", "GetElementText")) == []

    models = [*mixed_run().models, *nine_changes().models, unlabelled()]
    file = tmp_path / "report.html"
    file.write_bytes(render_html(run_of(*models, weakened=(Weakening("new skip", "left-alone", "Slow."),))))
    firefox.send("Navigate", url=file.as_uri())
    firefox.on(".acceptance > summary", "ElementClick")
    firefox.on(".model > summary", "ElementClick")
    firefox.on(".acceptance input", "ElementSendKeys", text="Retrained")
    firefox.send("Back")
    assert firefox.on(".model:not([open]) > summary:focus .name", "GetElementText") == "broke"
    firefox.send("Refresh")
    assert firefox.on(".acceptance input", "GetElementProperty", name="value") == "Retrained"
    firefox.on(".notice .link", "ElementClick")
    assert "Slow." in firefox.on(".wanted .callout", "GetElementText")

    unfold = "[...document.querySelectorAll('details:not([open]) > summary')].map((one) => one.click()).length"
    until(lambda: not firefox.evaluate(unfold))
    assert firefox.evaluate("document.querySelectorAll('.evidence').length") == len(models)
    until(lambda: firefox.on(".views img", "GetElementProperty", name="naturalWidth") == 64)
    old, new = (
        firefox.evaluate(f"document.querySelectorAll('.views img')[{i}].getBoundingClientRect().toJSON()")
        for i in (0, 1)
    )
    assert (old["top"], old["right"] < new["left"]) == (new["top"], True)
    assert firefox.evaluate("document.documentElement.scrollWidth <= innerWidth")
