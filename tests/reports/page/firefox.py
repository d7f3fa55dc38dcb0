"""Drives a released Firefox through Marionette, its own WebDriver port. Playwright needs a build of its own."""

import contextlib
import json
import socket
import subprocess
import time

PREFERENCES = {
    "marionette.port": 0,
    "focusmanager.testmode": True,
    # It looks up no host, and nothing in the background wants one.
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.startup.page": 0,
    "dom.ipc.processPrelaunch.enabled": False,
}


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive()  # its greeting
        self.send("NewSession", capabilities={})
        self.send("SetTimeouts", implicit=10_000)

    def send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error["message"]
        return result.get("value")

    def on(self, selector, command, **parameters):
        """Sends a command to the first element that matches, once there is one."""
        (element,) = self.send("FindElement", using="css selector", value=selector).values()
        return self.send(command, id=element, **parameters)

    def evaluate(self, expression):
        return self.send("ExecuteScript", script=f"return {expression}", args=[])

    def _receive(self):
        length = b""
        while (byte := self._stream.read(1)).isdigit():
            length += byte
        return json.loads(self._stream.read(int(length)))


@contextlib.contextmanager
def started(program, profile):
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in PREFERENCES.items()]
    (profile / "user.js").write_text("\n".join(lines))
    port_file = profile / "MarionetteActivePort"
    command = [program, "--headless", "--no-remote", "--marionette", "--profile", profile]
    with subprocess.Popen(command, env={"HOME": str(profile)}) as process:
        try:
            address = "127.0.0.1", int(until(lambda: port_file.exists() and port_file.read_text()))
            with socket.create_connection(address, timeout=120) as connection, connection.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()
