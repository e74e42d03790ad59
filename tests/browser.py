import os
from contextlib import contextmanager

from selenium import webdriver

from helpers import program

FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)


@contextmanager
def chromium(size="1400,1000"):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    # Chromium will not start as root with its sandbox.
    for flag in (*FLAGS.split(), f"window-size={size}", *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser
