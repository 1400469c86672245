"""A Celery application for test_celery.py. The worker finds its broker and queue in the
environment, and the test makes an instance of its own to send tasks with."""

import os
import time
from pathlib import Path

from celery import Celery


def create_app(url, queue):
    app = Celery("tests", broker=url, backend="rpc://", set_as_current=False)
    app.conf.update(
        task_default_queue=queue,
        control_exchange=queue,
        worker_prefetch_multiplier=1,
        broker_transport_options={"confirm_publish": True},
    )
    return app


app = create_app(os.environ.get("TEST_BROKER"), os.environ.get("TEST_QUEUE"))


@app.task(name="add")
def add(a, b):
    return a + b


@app.task(name="divide")
def divide(a, b):
    return a / b


@app.task(name="succeed_on_retry", bind=True)
def succeed_on_retry(self, wanted):
    if self.request.retries < wanted:
        raise self.retry(countdown=0.1)
    return self.request.retries


@app.task(name="hang_the_first_time", bind=True, acks_late=True)
def hang_the_first_time(self, marker):
    if not Path(marker).exists():
        Path(marker).touch()
        time.sleep(60)
    return self.request.delivery_info["redelivered"]
