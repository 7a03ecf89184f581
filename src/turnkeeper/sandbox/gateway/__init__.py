"""The gateway: an HTTP proxy that is a sandbox's only way out, unless it has the host's network."""
