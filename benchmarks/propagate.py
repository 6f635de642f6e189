"""Times `gov metadata propagate --write`, without a cache, on a copy of a compiled project.

python benchmarks/make_project.py 2000 big --untagged
dbt compile --project-dir big --profiles-dir big
python benchmarks/propagate.py big
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml


def tagged_columns(project: Path) -> dict[str, set[str]]:
    files = (yaml.load(path.read_text(), yaml.CSafeLoader) for path in project.glob("models/**/*.yml"))
    return {
        model["name"]: {column["name"] for column in model["columns"] if column.get("policy_tags")}
        for file in files
        for model in file.get("models", ())
    }


def measure(project: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(project, Path(folder, "project"), ignore=shutil.ignore_patterns("target", "logs"))
        command = [sys.executable, "-m", "gov_assets", "metadata", "propagate", "--write", "--project-dir", copy]
        started = time.perf_counter()
        subprocess.run(
            [*command, "--manifest", project / "target/manifest.json"], stdout=subprocess.DEVNULL, check=True
        )
        seconds = time.perf_counter() - started
        expected = {name: set(columns) for name, columns in json.loads((copy / "tagged.json").read_text()).items()}
        if tagged_columns(copy) != expected:
            sys.exit("propagate did not tag the columns in tagged.json")
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=Path)
    print(f"{measure(parser.parse_args().project):.1f}")
