# For models that DVC holds. git has only their pointers, so the base is fetched into a folder and compared from there.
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
      - run: pipx install dvc # with your remote's extra, such as "dvc[s3]"
      - name: Get the models of both sides
        run: |
          git worktree add --detach .base HEAD^1
          dvc pull
          (cd .base && dvc pull)
      - uses: org/ov-onnx-zoo@v1
        with:
          models: models
          against: .base/models
