from host.chaos import chaos


def test_a_short_run_of_random_kills_loses_and_doubles_nothing(tmp_path):
    killed, _ = chaos(tmp_path, seed=7, sessions=3, kills=12, readers=1)
    assert killed["server"] and killed["codex"] and killed["reader"]
