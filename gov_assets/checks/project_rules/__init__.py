"""A team's own rules, and the audit flags that it has given a severity."""
