"""Does what each session's journal calls for, on this machine."""
