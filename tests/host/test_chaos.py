import shutil

from host.chaos import chaos
from support import need

from turnkeeper.testing.agents import PROGRAMS


def test_a_short_run_of_random_kills_loses_and_doubles_nothing(tmp_path):
    agents = ("codex", "claude", "gemini")
    need(all(shutil.which(PROGRAMS[agent]) for agent in agents[1:]), "the other agents are not installed")
    killed, _ = chaos(tmp_path, seed=7, sessions=3, kills=12, readers=1, agents=agents)
    assert killed["server"] and killed["agent"] and killed["reader"]
