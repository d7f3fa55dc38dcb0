"""The reports. Each is a pure function of a `Run`, and takes its wording from `story`."""
