import os
import subprocess

from turnkeeper.process.running import Finished, run_program, wait_for_exit


def shell(script, folder, timeout=60, **more):
    return run_program(["/bin/sh", "-c", script], {"PATH": os.defpath}, folder, timeout, **more)


def test_only_the_end_of_each_output_is_kept(tmp_path):
    finished = shell("seq 300000; echo why >&2; exit 3", tmp_path, keep=7)
    assert finished == Finished(3, b"300000\n", b"why\n")


def test_a_background_process_that_holds_the_pipes_is_not_waited_for(tmp_path):
    assert shell("sleep 3600 & echo done", tmp_path, timeout=3600) == Finished(0, b"done\n", b"")


def test_a_late_program_is_killed_even_if_it_closed_its_pipes(tmp_path):
    assert shell("sleep 3600", tmp_path, timeout=0.1).exit_code is None
    assert shell("exec sleep 3600 >&- 2>&-", tmp_path, timeout=0.1).exit_code is None


def test_input_larger_than_a_pipe_may_be_read_or_ignored():
    def feed(program):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return wait_for_exit(subprocess.Popen([program], start_new_session=True, **pipes), 60, input=text)

    text = b"x" * (1 << 20)
    assert feed("cat") == Finished(0, text, b"")
    assert feed("true") == Finished(0, b"", b"")
