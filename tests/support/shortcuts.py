"""Spares dbt and Dagster work that they repeat at each start. Each shortcut gives the result of their own code."""

import functools
import json


@functools.cache
def take_shortcuts():
    from alembic.script import ScriptDirectory
    from dbt.clients import jinja_static
    from dbt_common.behavior_flags import BehaviorFlagRendered

    # It names its caller by searching every loaded module, of which these processes have thousands.
    BehaviorFlagRendered._default_source = staticmethod(lambda: "dbt.adapters.base.impl")
    # Only `dumps` has the encoder that is written in C.
    json.dump = lambda value, file, **options: file.write(json.dumps(value, **options))
    # dbt makes a Jinja environment for each macro that it looks at, and only parses with it.
    jinja_static.get_environment = functools.cache(jinja_static.get_environment)
    # Dagster loads the files of all its migrations for each database that it opens.
    load, loaded = ScriptDirectory.from_config, {}

    def migrations(config):
        folder = config.get_main_option("script_location")
        return loaded.get(folder) or loaded.setdefault(folder, load(config))

    ScriptDirectory.from_config = migrations
