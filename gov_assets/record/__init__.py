"""Past runs, and from them what readers see now. Dagster, alerts, the terminal and the audit all ask here."""
