name: ov-onnx-zoo
description: Test a zoo of ONNX models on OpenVINO, gate merges on regressions, and say why in one comment.
branding:
  icon: check-circle
  color: blue

# An input that ovaction.toml can also set has no default here, so that leaving it out leaves the config in force.
# A test keeps the descriptions of the settings equal to their declarations in ovaction/config/settings.py.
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
    description: >-
      Any OpenVINO device. Default: CPU.
  precision:
    description: >-
      What the device computes in; native leaves that to the device. One of: f32, bf16, f16, native. Default: f32.
  frontend:
    description: >-
      How OpenVINO reads a model: in one step, in the frontend's two steps, or by way of an IR with fp16 weights.
      A rule can't choose decode. One of: convert, decode, ir. Default: convert.
  timeout:
    description: >-
      The seconds that one model may take. The reference gets as many again. Default: 600.
  rtol:
    description: >-
      The relative tolerance of each value. Default: 1e-3 for shipped test data, else measured.
  atol:
    description: >-
      The absolute tolerance of each value. Default: 1e-7 for shipped test data, else measured.
  tolerance:
    description: >-
      With measured, shipped test data gets measured bounds too, where no rtol or atol is set. One of: default,
      measured. Default: default.
  max-drift:
    description: >-
      How far a model's outputs may move from the other side's, or from its source's, as a share of their norm. Default:
      none; 0.01 for a derived model and for the frontend ir.
  max-drop:
    description: >-
      The loss on labelled samples that passes: in points (0.01 is one), or as a share of a figure that has none.
      Default: 0.01.
  min-agreement:
    description: >-
      With samples and no labels, the share of the old version's answers that the new one must give too. Default: none.
  task:
    description: >-
      What the model's outputs mean. One of: classify, regress, detect, segment, embed, rank, tag, transcribe, generate.
      Default: from the side files and ports.
  hide-samples:
    description: >-
      Leave the pictures and the text of samples out of every report. Default: false.
  formats:
    description: >-
      Which files are models. One of: onnx, ir. One a line. Default: onnx; and ir for a source with no ONNX model.
  samples:
    description: >-
      A glob from the working folder, of real inputs for every model, or a data.yaml. Default: none.
  labels:
    description: >-
      Where the right answers are: folder for its folder's name, a column, an .npz key, or the path of labels. Default:
      none.
  reference:
    description: >-
      The runtime that gives the expected outputs for generated inputs and samples. One of: onnxruntime, onnx, none.
      Default: onnxruntime.
  seed:
    description: >-
      The seed of generated inputs. Default: 0.
  corners:
    description: >-
      Also generate unusual values, such as wide integers, ties, NaN and infinity. Default: false.
  usage:
    description: >-
      The ways of running a model that must give the same answers. One of: cache, batch, defaults, none. One a line.
      Default: all; none for a model that ships test data and is not being compared.
  reshape:
    description: >-
      Fix dynamic sizes before compiling, to those of the input rules or else of the first set. Default: true on an NPU.
  max-slowdown:
    description: >-
      The ratio of a model's time to the other side's that passes. 0 turns the measurement off. Default: 1.25.
  max-memory-growth:
    description: >-
      The ratio of a model's memory to the other side's that passes. 0 turns the measurement off. Default: 1.5.
  include:
    description: >-
      Test only the models whose id holds one of these regular expressions. One a line. Default: all.
  exclude:
    description: >-
      Leave out the models whose id holds one of these regular expressions. One a line. Default: none.
  presets:
    description: >-
      Rules for a well-known zoo. One of: onnx-model-zoo. One a line. Default: none.
  zoo-url:
    description: >-
      Where zoo:// models are downloaded from. Default: the ONNX Model Zoo's own places.
  zoo-index:
    description: >-
      The URL or path of the ONNX Model Zoo's index. Default: the zoo's own.
  against:
    description: >-
      The other side to compare with: git:REVISION, openvino:RELEASE, any source, or base in the Action. It takes the
      place of a baseline. An empty flag sets the config's aside. Default: none.
  baseline:
    description: >-
      The file of accepted results, which the baseline command writes. Default: none.
  fail-on:
    description: >-
      What closes the gate: any failure that no xfail expects, only what got worse or changed, or nothing. One of:
      failure, regression, never. Default: regression.
  openvino:
    description: >-
      The OpenVINO to test: a release, latest, or the path of a wheel. Default: the installed one.
  jobs:
    description: >-
      How many models run at a time. Default: the usable cores.
  memory-limit:
    description: >-
      The memory that one worker may use, such as 4G. Mapped files don't count. Default: none.
  explain-budget:
    description: >-
      The seconds that a run may spend on finding faulty nodes. 0 turns that off. Default: 60.
  max-unpacked-size:
    description: >-
      The most that one archive may unpack to. Default: 100G.
  max-archive-members:
    description: >-
      The most members that one archive may have. Default: 500000.
  cache-dir:
    description: >-
      The folder for downloads and results. In CI, choose one outside the checkout. Default: ~/.cache/ovaction.
  result-cache-size:
    description: >-
      The most that cached results may take. Default: 256M.
  xfail:
    description: >-
      Expect the models whose id holds one of these regular expressions to fail, at any stage. One a line. Default:
      none.
  no-xfail:
    description: >-
      Ignore every xfail. Default: false.
  no-baseline:
    description: >-
      Ignore the baseline, as for the run from which the first one is written. Default: false.
  no-cache:
    description: >-
      Run every model again. Downloads stay cached. Default: false.
  shard:
    description: >-
      Test only the I-th of N parts of the zoo, counted from 1. The merge command joins the parts. Default: none.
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
    description: The number of models that do worse than in the baseline, or than on the other side.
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
