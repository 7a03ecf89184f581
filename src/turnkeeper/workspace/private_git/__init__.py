"""The git folder that a worktree or a clone has inside the sandbox.

There are two git folders for one working tree. The *inner* one is the agent's to write, and only a git in
a sandbox opens it. The *outer* one is what every other git finds, and the agent cannot write it. A sync
carries objects, refs and index entries between them, but never a hook, a setting or a file of git's.
"""
