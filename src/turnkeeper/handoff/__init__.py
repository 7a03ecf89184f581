"""One file that moves a session, or a folder's work, to another machine. docs/handoff.md has its format."""
