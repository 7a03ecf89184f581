"""A session's records, and the reducer that turns them into events and state. Nothing here does I/O."""
