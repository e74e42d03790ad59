import subprocess
import sys

import psutil

from helpers import eventually

PROGRAM = """
import os, time
from stillwell_training.workers import workers
with workers() as pool:
    print(pool.submit(os.getpid).result(), flush=True)
    time.sleep(60)
"""


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_workers_do_not_outlive_a_training_that_is_killed():
    with subprocess.Popen([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        worker = int(parent.stdout.readline())
        assert not gone(worker)
        parent.kill()
    eventually(lambda: gone(worker))


def test_a_worker_uses_one_thread_whatever_its_parent_has_imported():
    program = """
from stillwell_training.workers import workers
with workers() as pool:
    pool.submit(exec, "import numpy, scipy.linalg").result()
    found = pool.submit(eval, "__import__('threadpoolctl').threadpool_info()").result()
    print({each["num_threads"] for each in found})
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "{1}\n"
