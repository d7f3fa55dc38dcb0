name: CI

on:
  push:
    branches: [main]
  pull_request:
  merge_group:
  workflow_call:

permissions:
  contents: read

env:
  OPENVINO_TELEMETRY_OPTOUT: "1"
  ORT_DISABLE_TELEMETRY: "1"

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        run: |
          pip install --require-hashes -r requirements.lock
          pip install -r requirements-dev.lock -e .
      - name: Lint
        run: |
          ruff check
          ruff format --check
          mypy
          lint-imports
      - name: Build the image
        run: docker build --tag ovaction .
      - name: Test
        run: pytest
        env:
          OVACTION_TEST_IMAGE: ovaction

  action:
    name: The Action on a small zoo
    strategy:
      matrix:
        runner: [ubuntu-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./
        with:
          models: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
          comment: never
