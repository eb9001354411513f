"""Makes any part that the loop calls raise what nobody foresaw."""

import errno

PARTS = ("log", "save", "outputs", "workers", "cloud", "slots")
ERRORS = {
    "EPIPE": lambda: OSError(errno.EPIPE, "Broken pipe"),
    "EMFILE": lambda: OSError(errno.EMFILE, "Too many open files"),
    "a bug": lambda: KeyError("a bug"),
}


class Edges:
    def __init__(self, history):
        self.now, self.referee = history.clock.now, history.referee
        #: By part: until when, and with which error.
        self.broken = {}

    def break_for(self, part, error, seconds):
        self.broken[part] = (self.now() + seconds, ERRORS[error])

    def touch(self, part, call=None):
        until, error = self.broken.get(part, (0, None))
        if self.now() < until:
            self.referee.note_own_trouble(part, call)
            raise error()

    def guard(self, part, target):
        return _Guarded(self, part, target)


class _Guarded:
    """Every method of the target, also those that it gains later."""

    def __init__(self, edges, part, target):
        self._edges, self._part, self._target = edges, part, target

    def __getattr__(self, name):
        self._edges.touch(self._part, name)
        return getattr(self._target, name)
