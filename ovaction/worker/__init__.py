"""What runs in a worker process. Only this package touches onnx, numpy and openvino."""

import os

# Both libraries read these as they are imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
