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
          persist-credentials: false
      - uses: org/ov-onnx-zoo@v1
        with:
          models: models
          against: base
