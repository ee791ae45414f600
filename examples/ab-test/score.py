"""Fails a run whose decision is not the expected one, and prints its score."""

import json
import os
import sys

with open(os.environ["CATNAP_OUTPUT"], encoding="utf-8") as file:
    is_right = json.load(file)["refunded"] == json.load(sys.stdin)["refunded"]
print(int(is_right))
sys.exit(0 if is_right else "The decision about the refund is wrong.")
