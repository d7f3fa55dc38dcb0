rules:
  unpinned-uses:
    config:
      # GitHub's own actions and this one are named by their major version. Any other needs a commit hash.
      policies:
        actions/*: ref-pin
        org/ov-onnx-zoo: ref-pin
        "*": hash-pin
