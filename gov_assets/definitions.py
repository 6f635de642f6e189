"""The code location. DBT_PROJECT_DIR, DBT_PROFILES_DIR, DBT_TARGET and DBT_STATE choose what it loads."""

from gov_assets.cli.example import example_dir
from gov_assets.dbt.profile import dbt_variable
from gov_assets.orchestration.project import build_definitions

defs = build_definitions(dbt_variable("PROJECT_DIR") or example_dir(), state_path=dbt_variable("STATE"))
