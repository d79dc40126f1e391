"""Runs commands in forks of one process, which spares each the imports. See `forked`."""

import json
import os
import resource
import signal
import subprocess
import sys
import time


def forked(*jobs):
    """Run jobs in turn, and give the exit status and standard error of each.

    A job has `arguments`, and may have `limits` of resources, or a `signal` to get `at` a line of standard
    error, or `after` a share of the time that the first job took. A fit saves a checkpoint at each iteration.
    """
    command, environment = [sys.executable, __file__], os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, input=json.dumps(jobs).encode(), capture_output=True, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def _child(job, errors):
    from gdmkit.cli import main

    os.dup2(errors, 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name, limit in job.get("limits", {}).items():
        resource.setrlimit(getattr(resource, name), (limit, limit))
    sys.argv[1:] = job["arguments"].split()
    try:
        main()
    except SystemExit as leaving:
        # At exit polars 2.0 waits for a thread that a fork does not have.
        sys.stderr.flush()
        os._exit(leaving.code or 0)


def _serve():
    from gdmkit.commands import fitting  # noqa: F401
    from gdmkit.estimation import checkpoint

    checkpoint.Checkpoint.save_if_due = checkpoint.Checkpoint.save
    outcomes, usual = [], None
    for job in json.load(sys.stdin):
        (reader, writer), start, text = os.pipe(), time.monotonic(), ""
        if not (child := os.fork()):
            return _child(job, writer)
        os.close(writer)
        if "after" in job:
            time.sleep(job["after"] * usual)
            os.kill(child, job["signal"])
        with os.fdopen(reader) as lines:
            for line in lines:
                text += line
                if "at" in job and job["at"] in line:
                    os.kill(child, job["signal"])
        outcomes.append((os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), text))
        usual = usual or time.monotonic() - start
    print(json.dumps(outcomes))


if __name__ == "__main__":
    _serve()
