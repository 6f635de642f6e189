"""Who may read a node, and where a node may land."""
