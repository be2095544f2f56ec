"""What a front end shows of the model's words, if it does as `watch_transcript` says."""


class Screen:
    def __init__(self):
        self.seq = self.turns = 0
        self._replies = self._live = ""

    @property
    def text(self):
        return self._replies + self._live

    def show(self, entry):
        self.seq = entry.seq or self.seq
        self._live = entry.text if entry.role == "live" else ""
        self._replies += entry.text if entry.role == "assistant" else ""
        self.turns += entry.role == "turn_end"
