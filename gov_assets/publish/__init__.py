"""How a model goes live: the plan, carrying it out, previews, and what is kept."""
