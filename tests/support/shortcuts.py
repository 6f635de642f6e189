"""Spares dbt and Dagster work that they repeat at each start. Each shortcut gives the result of their own code."""

import functools
import json


@functools.cache
def take_shortcuts():
    import parsedatetime
    from alembic.script import ScriptDirectory
    from dbt.clients import jinja_static
    from dbt_common.behavior_flags import BehaviorFlagRendered
    from dbt_common.tests import enable_test_caching
    from dbt_semantic_interfaces.implementations import project_configuration

    enable_test_caching()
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
    _shorten_events()
    _shorten_macros()
    # For each result of a query, agate compiles the patterns of its date parser again.
    parsedatetime.Constants = functools.cache(parsedatetime.Constants)
    # For each manifest that is written, it searches the installed packages.
    project_configuration.version = functools.cache(project_configuration.version)


def _shorten_macros():
    """dbt has 500 macros of its own, and goes through all of them for each manifest and each Jinja context."""
    from dbt.context.macros import MacroNamespace
    from dbt.context.manifest import ManifestContext
    from dbt.contracts.graph.nodes import Macro
    from dbt.parser import manifest

    context, to_dict = manifest.generate_runtime_docs_context, ManifestContext.to_dict

    # It would look each name up in five places.
    def with_merged_macros(self):
        if not isinstance(self.namespace, MacroNamespace):
            return to_dict(self)
        found = super(ManifestContext, self).to_dict()
        for macros in reversed(list(self.namespace._search_order())):
            found.update(macros)
        return found

    def context_if_needed(config, node, *more):
        is_bare = node.resource_type == "macro" and not (node.description or node.arguments)
        return {} if is_bare else context(config, node, *more)

    manifest.generate_runtime_docs_context, ManifestContext.to_dict = context_if_needed, with_merged_macros
    # A macro has just the fields of its resource, so it needs no copy.
    Macro.to_resource = lambda macro: macro


def _shorten_events():
    """dbt makes and formats a few dozen debug events for each node, even if no log takes that level."""
    from dbt_common.events.event_manager import EventManager

    fire = EventManager.fire_event

    def fire_if_wanted(manager, event, level=None, *more, **options):
        if (level or event.level_tag()) != "debug" or any(log.level == "debug" for log in manager.loggers):
            fire(manager, event, level, *more, **options)

    EventManager.fire_event = fire_if_wanted
