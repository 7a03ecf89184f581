"""A task's pull request.

Whatever is sent to the forge is sent in the task's `publish` phase, which one driver runs (`publishing.py`).
The watcher only reads the forge, and turns what it finds into a retry of the task (`watcher.py`).
"""
