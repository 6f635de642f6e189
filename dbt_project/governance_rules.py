"""The shop's own conventions. Each is a gate, like the rules that come with gov_assets."""

from gov_assets import rule


@rule("undescribed-mart")
def described(node):
    """Every mart says what its rows are."""
    if node.kind == "model" and node.path.startswith("models/marts/") and not node.description:
        yield f"{node.name} is a mart, and has no description."
