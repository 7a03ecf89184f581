"""The web console. Pages are empty frames; the script fills them with views that need a token."""
