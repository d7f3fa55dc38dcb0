# Comments on pull requests from forks, whose own runs have a read-only token. It pairs with any workflow that
# uploads ovaction-report, such as gate.yml, and works once it is on the default branch.
name: Models comment

on: # zizmor: ignore[dangerous-triggers] Nothing of the fork's is checked out or run; its results are only read.
  workflow_run:
    workflows: [Models]
    types: [completed]

permissions: {}

jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && github.event.workflow_run.head_repository.full_name != github.repository
      && contains(fromJSON('["success", "failure", "timed_out"]'), github.event.workflow_run.conclusion)
    runs-on: ubuntu-latest
    permissions:
      actions: read
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v8
        continue-on-error: true # with no artifact, the comment says that there is no verdict
        with:
          name: ovaction-report
          path: ovaction-report
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - uses: org/ov-onnx-zoo@v1
        with:
          command: comment
          models: ovaction-report
