"""The foot of a chat's terminal: the reply's growing line, a status, and the line being typed."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO, cast

from prompt_toolkit import Application
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.patch_stdout import StdoutProxy
from prompt_toolkit.widgets import TextArea

from noeta_pg.cli._terminal import err, plain


class Editor:
    """A line is a message, unless it was begun under the prompt of `read` and that prompt still stands."""

    def __init__(
        self,
        status: Callable[[], StyleAndTextTuples],
        on_message: Callable[[str], None],
        on_escape: Callable[[], None],
        on_interrupt: Callable[[], None],
    ) -> None:
        self._on_message = on_message
        self._prompt = ""
        self._answer: asyncio.Future[str] | None = None
        self._line = TextArea(prompt=lambda: [("bold", self._prompt or "> ")], dont_extend_height=True)
        self._line.buffer.on_text_changed += lambda _: self._prompt_if_clear()
        self._wanted = ""

        keys = KeyBindings()
        keys.add("enter")(self._enter)
        keys.add("escape")(lambda _: on_escape())
        keys.add("escape", "enter")(lambda _: self._line.buffer.insert_text("\n"))
        keys.add("c-c")(lambda _: on_interrupt())
        keys.add("c-d", filter=Condition(lambda: not self._line.text))(lambda event: event.app.exit())

        def above() -> StyleAndTextTuples:
            held_up = self._wanted and not self._prompt
            return [*status(), *([("fg:ansiyellow", "\nTo answer, first send or clear this line.")] if held_up else [])]

        head = Window(FormattedTextControl(above), wrap_lines=True, dont_extend_height=True)
        self._app: Application[None] = Application(
            Layout(HSplit([head, self._line]), self._line), key_bindings=keys, erase_when_done=True
        )
        # How long Esc waits to see whether it begins another key.
        self._app.ttimeoutlen = self._app.timeoutlen = 0.1

    @contextmanager
    def output_above(self) -> Iterator[None]:
        with StdoutProxy(sleep_between_writes=0.01, raw=True) as proxy:
            file = cast(TextIO, proxy)
            with redirect_stdout(file), redirect_stderr(file):
                yield

    async def run(self) -> None:
        """Return on Ctrl-D. Raise EOFError or OSError if the terminal goes away."""
        await self._app.run_async(handle_sigint=False, set_exception_handler=False)

    def refresh(self) -> None:
        self._app.invalidate()

    def clear(self) -> bool:
        """Return whether there was anything to clear."""
        typed, self._line.text = self._line.text, ""
        return bool(typed)

    def give_back(self, message: str) -> None:
        self._prompt = ""
        self._line.buffer.insert_text(message)

    async def read(self, prompt: str) -> str:
        self._wanted = prompt
        answer = self._answer = asyncio.Future[str]()
        self._prompt_if_clear()
        try:
            return await answer
        finally:
            if self._answer is answer:
                self._wanted = self._prompt = ""
                self.refresh()

    def _prompt_if_clear(self) -> None:
        if not self._line.text:
            self._prompt = self._wanted
        self.refresh()

    def _enter(self, event: KeyPressEvent) -> None:
        typed = self._line.text
        if self._prompt and self._answer and not self._answer.done():
            err.print(plain(self._prompt + typed))
            self._wanted = ""
            self._answer.set_result(typed)
        else:
            self._on_message(typed.strip())
        self.clear()
        self._prompt_if_clear()
