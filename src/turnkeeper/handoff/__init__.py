"""One file that moves a session, or a folder's work, to another machine. `layout` has its format."""
