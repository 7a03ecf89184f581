"""The public types: bodies, answers, events and errors. Nothing here does I/O."""
