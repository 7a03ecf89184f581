"""Carries the state of a work tree to another machine: `capture` here, `restore` there."""
