"""Child processes that outlive the server, and the pipes to them."""
