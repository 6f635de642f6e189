"""What people read before they trust the gate: adoption, explanations, the audit, code owners."""
