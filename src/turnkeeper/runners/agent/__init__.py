"""What the runners of all agent programs share: the process, its pipes, approvals and limits."""
