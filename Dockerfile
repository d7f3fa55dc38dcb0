ARG BASE=python:3.13-slim-trixie
FROM ${BASE}

# For `--against git:REVISION`; reading reftable takes git 2.45, and so Debian 13.
# A mounted checkout belongs to another user, which git refuses unless told otherwise.
RUN if command -v apt-get; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends git git-lfs \
        && apt-get clean && rm -rf /var/lib/apt/lists/*; \
    fi \
    && printf '[safe]\n\tdirectory = *\n' >> /etc/gitconfig

# Wheels only, each checked by its hash, so nothing is built and no build tool is fetched.
COPY requirements.lock /opt/ovaction/
RUN python3 -m venv --without-pip /opt/ovaction/venv \
    && python3 -m pip --python /opt/ovaction/venv/bin/python install \
        --no-cache-dir --no-compile --only-binary :all: --require-hashes --requirement /opt/ovaction/requirements.lock \
    && /opt/ovaction/venv/bin/python -m compileall -q -j 0 /opt/ovaction/venv/lib

COPY LICENSE entrypoint.py /opt/ovaction/
COPY ovaction /opt/ovaction/src/ovaction
# The official base ships its standard library without bytecode, and a read-only container could never write it.
# The `ovaction` script is for CI systems that replace the entry point with a shell.
RUN cd /opt/ovaction \
    && echo /opt/ovaction/src > "$(echo venv/lib/python*/site-packages)/ovaction.pth" \
    && venv/bin/python -m compileall -q -j 0 -x '/(tests?|site-packages|idlelib)/' \
        src "$(venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && chmod -R a+rX src entrypoint.py \
    && printf '#!/bin/sh\nexec /opt/ovaction/venv/bin/python -I -u /opt/ovaction/entrypoint.py "$@"\n' \
        > /usr/local/bin/ovaction \
    && chmod 755 /usr/local/bin/ovaction \
    && mkdir -m 1777 /work

LABEL org.opencontainers.image.title="ov-onnx-zoo" \
      org.opencontainers.image.description="Tests zoos of ONNX models on OpenVINO" \
      org.opencontainers.image.licenses="Apache-2.0"
ENV LANG=C.UTF-8 OPENVINO_TELEMETRY_OPTOUT=1 ORT_DISABLE_TELEMETRY=1
WORKDIR /work
# No USER, because GitHub's runner needs root. No shell, because dash drops inputs with a hyphen in their name.
ENTRYPOINT ["/opt/ovaction/venv/bin/python", "-I", "-u", "/opt/ovaction/entrypoint.py"]
