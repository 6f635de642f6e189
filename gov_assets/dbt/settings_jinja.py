"""The Jinja that dbt allows in profiles.yml and dbt_project.yml."""

import json
import os
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from gov_assets.model.errors import GovError

if TYPE_CHECKING:
    from jinja2.sandbox import SandboxedEnvironment

_REQUIRED = object()
_CONVERSIONS = ("as_bool", "as_number", "as_native")


def env_var(name: str, default: Any = _REQUIRED) -> Any:
    value = os.environ.get(name, default)
    if value is _REQUIRED:
        raise GovError(f"the environment variable {name} is not set")
    return value


@cache
def environment() -> "SandboxedEnvironment":
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    jinja = SandboxedEnvironment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"], undefined=StrictUndefined)
    jinja.filters.update(dict.fromkeys((*_CONVERSIONS, "as_text"), lambda value: value))
    jinja.globals.update(env_var=env_var, fromjson=json.loads, tojson=json.dumps, zip=zip, set=set)
    return jinja


def render_settings(value: Any, where: str, variables: Mapping[str, Any] | None = None) -> Any:
    if isinstance(value, dict):
        return {key: render_settings(item, f"{where}.{key}", variables) for key, item in value.items()}
    if isinstance(value, list):
        return [render_settings(item, where, variables) for item in value]
    if not isinstance(value, str) or not ("{{" in value or "{%" in value):
        return value
    try:
        text = environment().from_string(value).render(var=(variables or {}).get)
        if not any(conversion in value for conversion in _CONVERSIONS):
            return text
        import yaml

        return yaml.safe_load(text)
    except GovError as error:
        raise GovError(f"{where}: {error}.") from None
    except Exception as error:
        # Only the kind: the text of the error can quote a secret.
        raise GovError(f"{where}: its Jinja cannot be rendered ({type(error).__name__}).") from None
