"""The trash: whatever a command overwrites or deletes in a workspace is kept here first.

An entry is a folder. While its operation runs, it holds `pending.json` and what has been moved aside.
Closing it writes `record.json` and `blobs/`, which has each content once, named by its hash.
"""
