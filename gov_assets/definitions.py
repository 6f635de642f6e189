"""The code location. DBT_PROJECT_DIR, DBT_PROFILES_DIR, DBT_TARGET and DBT_STATE choose what it loads."""

import os

from gov_assets.cli.example import example_dir
from gov_assets.orchestration.project import build_definitions

defs = build_definitions(os.environ.get("DBT_PROJECT_DIR") or example_dir(), state_path=os.environ.get("DBT_STATE"))
