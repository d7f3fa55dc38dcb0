# Spreads the changed models over four machines, with one gate and one comment. Make the job "models" the required check.
name: Models

on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  shard:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: read
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: org/ov-onnx-zoo@v1
        with:
          models: models
          against: base
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: ovaction-report/results.json
          overwrite: true

  models:
    needs: shard
    # A required job that is skipped counts as passed, so this one runs whatever became of the shards.
    if: always()
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v8
        continue-on-error: true # the merge names the shards that are missing
        with:
          pattern: shard-*
          path: shards
      - uses: org/ov-onnx-zoo@v1
        with:
          command: merge
          models: shards/*
          # A run that a newer push has cancelled has nothing to tell.
          comment: ${{ needs.shard.result == 'cancelled' && 'never' || 'auto' }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: ovaction-report
          path: ovaction-report
          overwrite: true
      - name: Fail if a shard did
        if: needs.shard.result != 'success'
        run: exit 1
