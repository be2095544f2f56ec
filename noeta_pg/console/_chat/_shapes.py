"""What front ends send. Only the fields that are read are named, so that a newer client's others do no harm."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool
from pydantic.alias_generators import to_camel

#: It is sent back in a stream, so half of a surrogate pair must be refused before that begins.
_Echoed = Annotated[str, AfterValidator(lambda text: text.encode().decode())]


class _Shape(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class ChatMessage(_Shape):
    """The AI SDK's UIMessage."""

    id: str
    role: str
    metadata: Any = None
    parts: list[dict[str, Any]] = []


class ChatPost(_Shape):
    id: str = Field(description="The task's id.")
    messages: list[ChatMessage] = Field([], description="Only the last is needed.")
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    answers: dict[str, Any] = Field({}, description="Answers to open requests, by their ids.")


class ChatStop(_Shape):
    message_id: str | None = Field(None, description="The user's message whose turn is to stop.")


class AgUiMessage(_Shape):
    id: _Echoed
    role: str
    content: Any = None


class AgUiResume(_Shape):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class AgUiProps(_Shape):
    edit: str | None = Field(None, description="The id of the message that the last one replaces.")
    regenerate: StrictBool = Field(False, description="Have the last message answered again.")


class AgUiPost(_Shape):
    """AG-UI's RunAgentInput."""

    thread_id: str = Field(description="The task's id.")
    run_id: _Echoed
    messages: list[AgUiMessage] = []
    resume: list[AgUiResume] | None = None
    forwarded_props: AgUiProps | None = None
