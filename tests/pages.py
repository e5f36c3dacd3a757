"""What a written cluster report holds for its scripts, read as they read it."""

import json
import re
import string

import numpy as np

_DIGITS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"


def data_of(page):
    return json.loads(re.search(r'id="explore-data">([^<]*)', page)[1])


def unpacked(packed):
    if "list" in packed:
        return np.array(packed["list"], float)
    count, width = packed["count"], packed["width"]
    values = np.zeros(128, np.int64)
    values[list(_DIGITS.encode())] = range(64)
    digits = values[np.frombuffer(packed["digits"].encode(), np.uint8)].reshape(count, width)
    steps = digits @ 64 ** np.arange(width)[::-1] + packed["least"]
    steps += packed["slope"] * np.arange(count)
    return np.where(
        steps == packed.get("missing"), np.nan, steps / 10.0 ** packed.get("decimals", 0)
    )


def columns_of(page):
    """Each column's cells by its label; the rows' names under ""."""
    found = {}
    for column in data_of(page)["rows"]["columns"]:
        values = unpacked(column["values"])
        if "levels" in column:
            values = [[*column["levels"], None][int(place)] for place in values]
        found[column["label"]] = values
    return found
