"""Reads and validates ONNX files and IRs, with no runtime."""
