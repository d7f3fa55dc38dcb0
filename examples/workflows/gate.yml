# Compares each model that a pull request changes with its earlier self. Make the job "models" a required check.
# Add no `paths` filter: a required workflow that doesn't start blocks the merge.
name: Models

on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  models:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false # and no `lfs: true`: the Action downloads only the models that changed
      - uses: org/ov-onnx-zoo@v1
        with:
          models: models
          against: base
      # For people, and for fork-comment.yml.
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: ovaction-report
          path: ovaction-report
          overwrite: true
