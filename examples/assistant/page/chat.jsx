import { useChat } from "@ai-sdk/react";
import {
  convertFileListToFileUIParts,
  DefaultChatTransport,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
} from "ai";
import { useEffect, useState } from "react";
import { post } from "./http.js";

const API = "/api/chat/assistant";
const TOOL_STATES = { "output-available": "done", "output-denied": "denied", "output-error": "failed" };

// The server has the history, so only the last message is sent.
const transport = new DefaultChatTransport({
  api: API,
  prepareSendMessagesRequest: ({ id, trigger, messageId, messages }) => ({
    body: { id, trigger, messageId, messages: messages.slice(-1) },
  }),
});

// The history comes from the server's log. A conversation that is new has none.
export function Conversation({ id }) {
  const [history, setHistory] = useState();
  const [error, setError] = useState();

  useEffect(() => {
    fetch(`${API}/${id}`)
      .then((response) => (response.ok ? response.json() : response.status === 404 ? [] : Promise.reject()))
      .then(setHistory, () => setError("This conversation could not be loaded."));
  }, [id]);

  return <main>{history ? <Chat id={id} history={history} /> : error && <p role="alert">{error}</p>}</main>;
}

function Chat({ id, history }) {
  const { messages, sendMessage, addToolApprovalResponse, status, error } = useChat({
    id,
    messages: history,
    resume: true,
    transport,
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  });
  const isAsking = messages.at(-1)?.parts.some((part) => part.state === "approval-requested");
  const isBusy = status === "submitted" || status === "streaming";

  async function send(event) {
    event.preventDefault();
    const form = event.target;
    const text = form.text.value.trim();
    if (isBusy || isAsking || !(text || form.file.files.length)) return;
    sendMessage({ text, files: await convertFileListToFileUIParts(form.file.files) });
    form.reset();
  }

  return (
    <>
      <div className="scroller">
        <div role="log">
          {messages.length === 0 && <p className="hint">Try "File $12 for lunch" or "Explain the policy".</p>}
          {messages.map((message) => (
            <article key={message.id} className={message.role}>
              {message.parts.map((part, place) => (
                <Part key={place} part={part} answer={addToolApprovalResponse} />
              ))}
              {message.metadata?.outcome === "interrupted" && <small>Stopped</small>}
              {message.metadata?.error && <p role="alert">{message.metadata.error}</p>}
            </article>
          ))}
          {error && !messages.at(-1)?.metadata?.error && <p role="alert">{error.message}</p>}
        </div>
      </div>
      <form onSubmit={send}>
        <input name="text" aria-label="Message" placeholder="Message" autoComplete="off" autoFocus />
        <input name="file" aria-label="Receipt" type="file" onChange={checkSize} />
        <button disabled={isBusy || isAsking}>Send</button>
        {/* Closing the stream would stop nothing, since the turn runs on a worker. */}
        <button type="button" disabled={!isBusy} onClick={() => post(`${API}/${id}/stop`)}>
          Stop
        </button>
      </form>
    </>
  );
}

// A request can have 10 MiB, and a file grows by a third in it.
function checkSize({ target }) {
  target.setCustomValidity(target.files[0]?.size > 7e6 ? "A file can have up to 7 MB." : "");
}

function Part({ part, answer }) {
  if (part.type === "text") return part.text && <p>{part.text}</p>;
  if (part.type === "file") {
    return (
      <a href={part.url} download={part.filename}>
        {part.filename ?? "File"}
      </a>
    );
  }
  if (!isToolUIPart(part)) return null;
  if (part.state !== "approval-requested") {
    return <small>{`${getToolName(part)}: ${TOOL_STATES[part.state] ?? "running"}`}</small>;
  }
  return (
    <fieldset>
      <legend>{`File $${part.input.dollars} for ${part.input.purpose}?`}</legend>
      <button onClick={() => answer({ id: part.approval.id, approved: true })}>Approve</button>
      <button onClick={() => answer({ id: part.approval.id, approved: false })}>Deny</button>
    </fieldset>
  );
}
