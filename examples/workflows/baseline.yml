# Gates on a committed baseline, which suits models that git doesn't hold, and every push.
# Make the job "models" a required check. Add no `paths` filter: a workflow that doesn't start blocks the merge.
name: Models

on:
  pull_request:
  merge_group:
  push:
    branches: [main] # fills the cache that pull requests start from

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
          lfs: true
          persist-credentials: false
      - uses: actions/cache/restore@v6
        id: cache
        with:
          path: ${{ runner.temp }}/ovaction-cache
          key: ovaction-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ovaction-
      - uses: org/ov-onnx-zoo@v1
        with:
          models: models
          baseline: baseline.json
          # no-baseline: true # for the one run from whose results.json you write the first baseline
          cache-dir: ${{ runner.temp }}/ovaction-cache
      # A step of its own, because actions/cache alone saves nothing after a red gate.
      - uses: actions/cache/save@v6
        if: ${{ !cancelled() }}
        with:
          path: ${{ runner.temp }}/ovaction-cache
          key: ${{ steps.cache.outputs.cache-primary-key }}
      # For people, and for fork-comment.yml.
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: ovaction-report
          path: ovaction-report
          overwrite: true
