"""A manifest several times as large: `multiply.py SOURCE TARGET TIMES`. Each copy has names and tables of its own."""

import json
import re
import sys
from pathlib import Path

# The names that make_project.py gives to models and source tables.
_NAME = re.compile(r"(?<![A-Za-z0-9])((?:stg|int|mart)_\d+|t\d+)(?!\d)")

if __name__ == "__main__":
    source, target, times = sys.argv[1:]
    manifest = json.loads(Path(source).read_text())
    for section in ("nodes", "sources", "parent_map", "child_map"):
        text, manifest[section] = json.dumps(manifest[section]), {}
        for copy in range(int(times)):
            manifest[section] |= json.loads(_NAME.sub(rf"\1c{copy}", text))
    Path(target).write_text(json.dumps(manifest))
