"""The audit as one HTML page that needs no other file and no network."""

from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files

import msgspec
from msgspec.structs import replace

from gov_assets.audit.audit import Audit
from gov_assets.audit.text import coverage
from gov_assets.model.wording import moment

_SCRIPTS = (
    "layout.js",
    "graph.js",
    "data.js",
    "parts.js",
    "summary.js",
    "production.js",
    "history.js",
    "download.js",
    "lists.js",
    "columns.js",
    "tables.js",
    "page.js",
)
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src {style_hash}; script-src {script_hash}">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<header><h1>{title}</h1><p class="{scope_class}">Made {made_at}. {coverage}</p><nav></nav></header>
<main><noscript>This page needs JavaScript. <code>gov audit --all</code> prints the same as text.</noscript></main>
<script type="application/json" id="audit">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def as_html(audit: Audit) -> str:
    style, script = _asset("page.css"), "".join(map(_asset, _SCRIPTS))
    # The page has the causes elsewhere, and the age of every table.
    troubled = {
        key: replace(seen, causes=(), holds=(), exposures=())
        for key, seen in audit.readers_see.items()
        if seen.state not in ("current", "unknown") or seen.stale_sources
    }
    partial = "Partial audit" if audit.selection else "Audit"
    return _PAGE.format(
        title=escape(f"{partial} of {audit.project} on {audit.target}"),
        scope_class="partial" if audit.selection else "soft",
        made_at=moment(audit.made_at),
        coverage="" if audit.problem else escape(coverage(audit)),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        # Without a `<`, no text in it can end the script element.
        data=msgspec.json.encode(replace(audit, tagged=(), readers_see=troubled)).decode().replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return files("gov_assets.audit").joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
