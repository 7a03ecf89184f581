from store.conftest import on_postgres, postgres, settings  # noqa: F401
