import time


def wait_until(condition, timeout_seconds=300, poll_interval=0.3):
    """Poll `condition` until it returns a truthy value, and return that value. Fail on timeout."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout_seconds} s"
        time.sleep(poll_interval)
    return result
