import json
from pathlib import Path


def recorded(name):
    return json.loads((Path(__file__).parent / "fixtures" / f"{name}.json").read_text("utf-8"))
