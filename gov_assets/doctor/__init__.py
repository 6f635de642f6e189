"""`gov doctor`: tries what the gate relies on, in scratch schemas."""
