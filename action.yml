name: ov-onnx-zoo
description: Test a zoo of ONNX models on OpenVINO, gate merges on regressions, and say why in one comment.
branding:
  icon: check-circle
  color: blue

# An input that ovaction.toml can also set has no default here, so that leaving it out leaves the config in force.
inputs:
  command:
    description: >-
      run tests the models. merge joins the output folders of shards or devices into one gate and one comment.
      comment posts the results of another workflow's run, for forks.
    default: run
  models:
    description: >-
      One source a line, from the workspace: a folder, a model, an archive, a URL, hf://owner/name or zoo://name.
      Without it, the config's sources. For merge and comment, one output folder or glob a line.
  config:
    description: The config file. Without it, ovaction.toml if there is one.
  device:
    description: Any OpenVINO device string. Without it, the config's, else CPU.
  precision:
    description: f32, bf16, f16 or native. Without it, the config's, else f32.
  rtol:
    description: The relative tolerance. Without it, the config's, else 1e-3 for shipped test data, else measured.
  atol:
    description: The absolute tolerance. Without it, the config's, else 1e-7 for shipped test data, else measured.
  include:
    description: Regular expressions, one a line. Only models whose id matches one are tested.
  exclude:
    description: Regular expressions, one a line. Models whose id matches one are left out.
  baseline:
    description: >-
      The file that `ovaction baseline` wrote. On a pull request or in a merge queue it is read from the base commit.
  no-baseline:
    description: true ignores the baseline, for the run from which the first one is written.
  against:
    description: The other side to compare with, as base, git:REVISION, openvino:RELEASE or any source.
  max-drift:
    description: The drift that passes without being accepted.
  max-slowdown:
    description: The ratio of time to the other side that passes.
  max-memory-growth:
    description: The ratio of memory to the other side that passes.
  corners:
    description: true also tries unusual values.
  tolerance:
    description: default or measured.
  fail-on:
    description: What fails the step, one of regression, failure and never. Without it, the config's, else regression.
  jobs:
    description: How many models run at a time. Without it, the config's, else as many as there are cores.
  timeout:
    description: The seconds that one model may take. Without it, the config's, else 600.
  memory-limit:
    description: The memory that one worker may use, such as 4G.
  shard:
    description: I/N, to test only the I-th of N parts of the zoo, from 1. Join the parts with the merge command.
  openvino:
    description: The OpenVINO to test in place of the image's, as a release, latest, or the path of a wheel.
  reference:
    description: >-
      What a model without test data is compared with, one of onnxruntime, onnx and none.
      Without it, the config's, else onnxruntime.
  frontend:
    description: How the import test reads a model, convert or decode. Without it, the config's, else convert.
  cache-dir:
    description: >-
      The folder for downloads and results, for actions/cache to keep. Choose one under runner.temp, not in the
      checkout.
  output-dir:
    description: The folder in the workspace for results.json, junit.xml, summary.md and report.html.
    default: ovaction-report
  comment:
    description: >-
      auto comments when there is something to say, and keeps an existing comment current; a shard leaves that to
      the merge. always comments on every run. never doesn't comment.
    default: auto
  comment-key:
    description: Each key has one comment on a pull request. Give each job that comments its own.
  github-token:
    description: >-
      Reads the base commit and posts the comment. It needs the permissions contents: read and pull-requests: write.
    default: ${{ github.token }}
  hf-token:
    description: A Hugging Face token, for private or gated hf:// sources.

outputs:
  conclusion:
    description: success, failure, cancelled, or error where there is no verdict. With error, no other output is set.
  passed:
    description: The number of models that passed.
  failed:
    description: The number of models that failed, crashed or timed out, known failures included.
  regressed:
    description: The number of models that do worse than in the baseline.
  changed:
    description: The number of models with a change that no rule accepts.
  fixed:
    description: The number of models that pass though the baseline or an xfail expected a failure.
  junit:
    description: The path of junit.xml, from the workspace.
  results:
    description: The path of results.json, from the workspace.
  report:
    description: The path of report.html, from the workspace.

runs:
  using: docker
  # The release workflow puts the published image here, in the commit that v1 points to.
  image: Dockerfile
