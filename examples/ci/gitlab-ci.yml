# Copy to .gitlab-ci.yml. Compares each model that a merge request changes with its earlier self.
models:
  image:
    name: ghcr.io/org/ov-onnx-zoo:1
    entrypoint: [""]
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0" # the commit where the branch started
    GIT_LFS_SKIP_SMUDGE: "1" # ovaction downloads only the models that changed
  script:
    - git fetch origin "+$CI_MERGE_REQUEST_TARGET_BRANCH_NAME:refs/remotes/origin/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - ovaction run models --fail-on regression --against "git:origin/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
  artifacts:
    when: always
    paths: [ovaction-report]
    reports:
      junit: ovaction-report/junit.xml
