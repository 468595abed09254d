"""The number of devices is fixed when JAX starts, so `on_a_mesh` runs in new processes."""

import pathlib
import socket
import subprocess
import sys

ROOT = pathlib.Path(__file__).parents[2]


def start(*arguments):
    command = [sys.executable, "-m", "tests.engine.on_a_mesh", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def assert_all_agree(*processes):
    try:
        for process in processes:
            assert process.communicate(timeout=240)[0].endswith("all agree\n")
    finally:
        for process in processes:
            process.kill()


def test_four_devices_give_the_answers_of_one():
    assert_all_agree(start())


def test_two_processes_give_the_answers_of_one_device():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    assert_all_agree(start(port, 0), start(port, 1))
