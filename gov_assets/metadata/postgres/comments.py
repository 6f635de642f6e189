"""A PostgreSQL comment: a description, then the marker, then JSON with the column's policy."""

import json
from difflib import get_close_matches
from typing import Any, NamedTuple

from gov_assets.model.config import Config
from gov_assets.model.errors import suggestion
from gov_assets.model.finding import Finding, finding

NO_TAG = "none"
_KEY = "mask_policy"


class Comment(NamedTuple):
    description: str = ""
    policy: str | None = None
    # Why what follows the marker cannot be used.
    problem: str | None = None


def read_comment(text: str | None, config: Config, *, on_table: bool = False) -> Comment:
    before, marker, rest = (text or "").partition(config.metadata.marker)
    try:
        return Comment(before.strip(), _policy(rest, config, on_table) if marker else None)
    except json.JSONDecodeError as error:
        return Comment(before.strip(), problem=f"what follows the marker is not JSON ({error})")
    except (ValueError, RecursionError) as error:
        return Comment(before.strip(), problem=str(error))


def example(config: Config) -> str:
    """The end of a valid comment."""
    return config.metadata.marker + json.dumps({_KEY: next(iter(config.policy_tags.names), NO_TAG)}, ensure_ascii=False)


def invalid_policy(table: str, column: str | None, problem: str, config: Config) -> Finding:
    policies = ", ".join([*config.policy_tags.names, NO_TAG])
    return finding(
        "invalid-column-policy",
        table,
        f"The comment on {table}{f'.{column}' if column else ''} is invalid: {problem.rstrip('.')}"
        + ("" if problem.endswith("?") else "."),
        f"end a column's comment with {example(config)}. By policy_tags.names in governance.yml, "
        f"the policies are: {policies}.",
        column=column,
    )


def _policy(text: str, config: Config, on_table: bool) -> str | None:
    meta = json.loads(text.strip(), object_pairs_hook=_without_repeats)
    if not isinstance(meta, dict):
        raise ValueError("what follows the marker is no JSON object")
    if _KEY not in meta:
        # Other keys are the application's own, but a misspelt policy must not pass for one.
        if typo := next((key for key in meta if _is_misspelt(key)), None):
            raise ValueError(f"it has the key '{typo}'. Did you mean '{_KEY}'?")
        return None
    if on_table:
        raise ValueError(f"{_KEY} belongs on columns, and would tag nothing here")
    policy, known = meta[_KEY], [*config.policy_tags.names, NO_TAG]
    if not isinstance(policy, str) or policy not in known:
        raise ValueError(
            f"{json.dumps(policy, ensure_ascii=False)} is no known policy.{suggestion(str(policy), known)}"
        )
    return policy


def _is_misspelt(key: str) -> bool:
    return bool(get_close_matches(key.lower(), [_KEY], cutoff=0.85))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if [key for key, _ in pairs].count(_KEY) > 1:
        raise ValueError(f"it gives {_KEY} twice")
    return dict(pairs)
