"""A conversation, for people."""

from typing import Any

from rich.console import Console

from noeta_pg._gists import describe_error
from noeta_pg.cli._attaching import names_of
from noeta_pg.cli._terminal import brief, err, plain, whole
from noeta_pg.client import TranscriptEntry


class Transcript:
    """Prints entries as they come: replies to `replies`, and all else to standard error."""

    def __init__(self, replies: Console, streams: bool) -> None:
        self.replies = replies
        self.seq = 0
        #: The inbox seqs of the messages that have joined the conversation.
        self.joined: set[int] = set()
        #: The end of the live reply, which is not printed because its line is still growing.
        self.unfinished = ""
        #: The data of the live entry that stands, if one does.
        self.pending: dict[str, Any] = {}
        self._streams = streams
        self._printed = ""
        self._openings: dict[int, str] = {}

    def show(self, entry: TranscriptEntry) -> None:
        self.seq = entry.seq or self.seq
        text, data = entry.text or "", entry.data
        self.pending = data if entry.role == "live" else {}
        match entry.role:
            case "live" if self._streams:
                lines, newline, self.unfinished = text.rpartition("\n")
                self._reply(lines + newline)
            case "assistant":
                self._reply(text)
                self._printed = self.unfinished = ""
                for call in data["calls"]:
                    err.print(f"  → {brief(call.get('name'), 64)} {brief(call.get('arguments'), 160)}", style="cyan")
            case "user" if data["origin"] == "person":
                self.joined.add(data.get("inbox_seq", 0))
                err.print(f"\n> {plain(text)}", style="bold")
            case "user":
                err.print(brief(text if data["origin"] == "system" else f"[{data['origin']}] {text}"), style="dim")
            case "tool":
                outcome = "" if data.get("outcome") == "ok" else f" ({brief(data.get('outcome'))})"
                line = f"  ← {brief(data.get('name'), 64)}{outcome}: {brief(text, 160)}"
                err.print(line, style="yellow" if outcome else "dim")
            case "summary":
                err.print("[Older messages have been summarised for the model]", style="dim")
            case "notice":
                err.print(plain(text), style="yellow")
            case "turn_end" if data.get("outcome") == "failed":
                error = data.get("error")  # What a bug says, such as a KeyError's key, means little without its class.
                is_bug = isinstance(error, dict) and error.get("code") == "unexpected_error"
                err.print(f"The turn failed: {whole(describe_error(error) if is_bug else text)}", style="red")
            case "rewind":
                self._printed = self.unfinished = ""
                err.print(
                    f"[Rewound: {self._quoted(data['before_seq'])} and all after it is forgotten]", style="yellow"
                )
            case "retry":
                err.print("[Trying again]", style="dim")
            case "task_end":
                err.print(plain(f"The task has ended ({data['outcome']}). {text}".strip()), style="bold")
        if entry.role in ("user", "tool") and isinstance(files := data.get("attachments"), list):
            err.print(f"  Attached: {names_of(file for file in files if isinstance(file, dict))}", style="dim")
        if entry.role in ("user", "assistant"):
            self._openings[self.seq] = brief(text, 40)

    def _quoted(self, seq: int) -> str:
        """Lines cannot be taken back, so the first that no longer counts is quoted."""
        opening = self._openings.get(seq)
        return f'"{opening}"' if opening else f"entry {seq}"

    def _reply(self, text: str) -> None:
        """Print what is new in the reply. Lines cannot be taken back, so those of a lost attempt are marked."""
        if not text.startswith(self._printed):
            err.print("[That reply was cut off, and does not count]", style="dim")
            self._printed = ""
        if new := text.removeprefix(self._printed):
            self.replies.print(plain(new).removesuffix("\n"))
        self._printed = text
