"""What a session's commands may reach, whichever agent runs them."""
