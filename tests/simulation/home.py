"""The user's tpuflow folder, in memory."""


class MemoryPath:
    def __init__(self, files, parts=()):
        self._files, self._parts = files, parts

    def __truediv__(self, name):
        return MemoryPath(self._files, (*self._parts, name))

    @property
    def parent(self):
        return MemoryPath(self._files, self._parts[:-1])

    def mkdir(self, parents, exist_ok):
        pass

    def read_text(self):
        if self._parts not in self._files:
            raise FileNotFoundError(self._parts)
        return self._files[self._parts]

    def write_text(self, text):
        self._files[self._parts] = text

    def unlink(self, missing_ok):
        self._files.pop(self._parts, None)
