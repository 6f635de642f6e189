"""The shop's own conventions. Each is a gate, like the rules that come with gov_assets."""

from gov_assets import rule


@rule("mart-reads-source")
def through_staging(node):
    """A mart reads raw data through a staging model."""
    for parent in node.parents:
        if node.path.startswith("models/marts/") and parent.kind == "source":
            yield f"{node.name} reads the source {parent.name} directly."
