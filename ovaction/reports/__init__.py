"""The reports. Each is a pure function of the `Run`: `outline` gives the answer, and `contents` what follows it."""
