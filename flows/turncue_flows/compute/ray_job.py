"""A run as one try of a KubeRay job.

KubeRay tries a failed job again whatever the cause, and starts its deadline anew. It leaves a stopped one alone.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from turncue.core.errors import TurncueError
from turncue_flows.core import console
from turncue_flows.storage.mirror import Mirror
from turncue_flows.storage.records import write_json
from turncue_flows.storage.workdir import Workdir

_JOB, _CLUSTER = "RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_CLUSTER_NAME"
_STOPPING_S = 60


class Hopeless(TurncueError):
    """Another try would end the same way."""


class _OutOfTime(BaseException):
    """Like Ctrl-C, it must pass the code that carries on after errors."""


@contextmanager
def one_try(hours: float, mirror: Mirror) -> Iterator[None]:
    """Stops the job after `Hopeless`, or once that many hours have passed since its first try began."""
    if _JOB not in os.environ or _CLUSTER not in os.environ:
        raise TurncueError("--job-hours is for the entry point of a KubeRay job")
    # Each try has a cluster of its own, named after the job with a random ending.
    note = mirror.root / "jobs" / os.environ[_CLUSTER].rpartition("-")[0] / "began.json"
    Workdir(mirror.root).create()
    note.parent.mkdir(parents=True, exist_ok=True)
    mirror.pull(note)
    if not note.exists():
        write_json(note, time.time())
        mirror.push(note)
    spent_s, why_stopped = time.time() - json.loads(note.read_text("utf-8")), None
    signal.signal(signal.SIGALRM, _out_of_time)
    try:
        if spent_s >= 3600 * hours:
            _out_of_time()
        signal.setitimer(signal.ITIMER_REAL, 3600 * hours - spent_s)
        yield
    except Hopeless as error:
        why_stopped = str(error)
    except _OutOfTime:
        why_stopped = f"the job {note.parent.name} has had its {hours:g} hours; a new one goes on from here"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    mirror.remove(note.parent)
    if why_stopped:
        console.say(f"turncue: {why_stopped}")
        _stop_this_job()


def _out_of_time(*_: object) -> NoReturn:
    raise _OutOfTime


def _stop_this_job() -> NoReturn:
    from ray.job_submission import JobSubmissionClient

    sys.stdout.flush()
    client = JobSubmissionClient()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    client.stop_job(json.loads(os.environ[_JOB])["metadata"]["job_submission_id"])
    time.sleep(_STOPPING_S)  # to exit first would fail the job
    sys.exit(1)
