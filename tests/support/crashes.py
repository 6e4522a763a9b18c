"""Strategies that stop a run at a chosen update. The point is no option, so a resume has none."""

import os

from sequoia_like.methods import Strategy


class Crash(Exception):
    pass


class Stop(Strategy):
    """Raises `Crash` after each of the updates in `at`, counted from the start of this attempt."""

    at = None

    def configure(self, setting):
        self.updates = 0

    def after_step(self, step):
        self.updates += 1
        if self.updates == self.at:
            raise Crash


class Kill(Stop):
    """Sends its own process the signal in KILL_WITH, after update KILL_AT. It notes each update."""

    def after_step(self, step):
        self.updates += 1
        with open(os.environ["UPDATES_FILE"], "a") as file:  # noqa: PTH123
            file.write(".")
        if self.updates == int(os.environ.get("KILL_AT", 0)):
            os.kill(os.getpid(), int(os.environ["KILL_WITH"]))
