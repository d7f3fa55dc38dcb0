# Copy to .gitlab-ci.yml. Gates merge requests on regressions, and shows the results in GitLab's test report.
models:
  image:
    name: ghcr.io/org/ov-onnx-zoo:1
    entrypoint: [""]
  needs: [baseline]
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - ovaction run models --baseline base-baseline.json
  artifacts:
    when: always
    paths: [ovaction-report]
    reports:
      junit: ovaction-report/junit.xml

# The baseline comes from the target branch, so that a merge request can't approve itself.
baseline:
  image: buildpack-deps:bookworm-scm
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - git fetch --depth 1 origin "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - git show FETCH_HEAD:baseline.json > base-baseline.json
  artifacts:
    paths: [base-baseline.json]
