"""`ovaction schema`: prints the JSON Schema of the config."""

import json

from ovaction.config.schema import json_schema


def schema_command() -> int:
    print(json.dumps(json_schema(), indent=2))
    return 0
