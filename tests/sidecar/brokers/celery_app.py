"""Tasks that ask for the page that their argument names, so a test knows whose each call is."""

import os
import signal
import time
from urllib.request import urlopen

from celery import Celery

app = Celery(broker=os.environ.get("BROKER"))
app.conf.task_default_queue = os.environ.get("QUEUE")


@app.task(name="shop.visit")
def visit(page, note="", times=2, pause_s=0):
    for _ in range(times):
        time.sleep(pause_s)
        urlopen(f"http://127.0.0.1:{os.environ['PAGES']}/{page}").close()


@app.task(name="shop.visit_safely", acks_late=True)
def visit_safely(*arguments):
    visit(*arguments)


@app.task(name="shop.crash", acks_late=True)
def crash(*arguments):
    visit(*arguments)
    os.kill(os.getppid(), signal.SIGKILL)
    os._exit(1)
