# Shows what the newest OpenVINO would break or fix, before you move to it.
name: Models on the newest OpenVINO

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  models:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          lfs: true
          persist-credentials: false
      - uses: org/ov-onnx-zoo@v1
        with:
          models: models
          against: openvino:2025.4.1 # the release that you deploy
          openvino: latest
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: ovaction-report
          path: ovaction-report
