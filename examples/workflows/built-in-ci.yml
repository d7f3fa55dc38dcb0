# For models that CI builds. git has no earlier version, so the base is built too and compared from its folder.
name: Models
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  models:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # the pull request's merge commit, and the base as its first parent
          persist-credentials: false
      - name: Build the models of both sides
        run: |
          git worktree add --detach .base HEAD^1
          make models
          (cd .base && make models)
      - uses: org/ov-onnx-zoo@v1
        with:
          models: models
          against: .base/models
