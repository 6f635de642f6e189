"""`gov access`: who can read what, and by which grant."""
