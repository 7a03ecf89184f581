from shared_rig import model, shared_model, shared_rig  # noqa: F401
