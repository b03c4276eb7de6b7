"""The verdicts of ``torchkiln probe``."""

import json


def probe(kiln, python, *words, status=0):
    report = json.loads(kiln("probe", "--python", python, "--format=json", *words, status=status).out)
    return {verdict["name"]: (verdict["status"], verdict["detail"]) for verdict in report["subjects"][0]["probes"]}
