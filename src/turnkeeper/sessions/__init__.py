"""Sessions and turns: what callers may ask for, and the host that sees it done."""
