"""For how long a generation really had a TPU."""

from tpuflow.core.names import LeaseLabels

TICK = 30


class Meter:
    """An own TPU counts from its boot to the delete call, and a borrowed one while it is locked."""

    def __init__(self, history, generation):
        self.history, self.generation = history, generation
        self.seconds, self.counted, self.deleted = 0, set(), set()
        history.clock.call_later(TICK, self._tick)

    def _tick(self):
        controller = self.history.controller
        if controller.generation == self.generation and controller.tasks:
            held = set(filter(self._is_held, self.history.cloud.tpus.values()))
            self.seconds += TICK * len(held)
            self.counted |= held
            self.history.clock.call_later(TICK, self._tick)

    def _is_held(self, tpu):
        if not tpu.powered or tpu in self.deleted:
            return False
        if tpu is self.history.borrowed:
            return any(each.locked_by_generation == self.generation for each in tpu.machines)
        is_ours = self.history.referee.is_ours(tpu)
        return is_ours and LeaseLabels.read(tpu.labels).generation == self.generation
