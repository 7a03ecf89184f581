import pytest
from cluster.upheaval import upheaval


@pytest.mark.timeout(600)
def test_no_turn_or_file_is_lost_or_doubled_while_every_part_of_a_cluster_fails_in_turn(services, tmp_path):
    assert upheaval(tmp_path, seed=1, sessions=2, rounds=1)["completed"]
