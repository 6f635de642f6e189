"""governance.yml, the baseline, paths and caches."""
