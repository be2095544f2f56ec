// Browser tabs with the real clients in them. Each line of input calls a method of one, and gets a line in reply.

import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  validateUIMessages,
} from "ai";

/** What `useChat` has, without React. */
class AiSdkTab extends AbstractChat {
  constructor({ url, id, headers }) {
    const state = {
      status: "ready",
      messages: [],
      snapshot: (thing) => structuredClone(thing),
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => state.messages.splice(index, 1, structuredClone(message)),
    };
    const data = [];
    super({
      id,
      state,
      transport: new DefaultChatTransport({ api: url, headers }),
      sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
      onData: (part) => data.push(part.type),
    });
    Object.assign(this, { url, headers, data });
  }

  async load() {
    const reply = await fetch(`${this.url}/${encodeURIComponent(this.id)}`, { headers: this.headers });
    const messages = await reply.json();
    this.messages = messages.length ? await validateUIMessages({ messages }) : [];
  }

  set(messages) {
    this.messages = messages;
  }

  look() {
    return { messages: this.messages, status: this.status, error: this.error?.message ?? null, data: this.data };
  }
}

class AgUiTab extends HttpAgent {
  events = [];

  constructor({ url, id, headers }) {
    super({ url, headers, threadId: id });
    this.subscribe({ onEvent: ({ event }) => void this.events.push(event) });
  }

  look() {
    return { messages: this.messages, interrupts: this.pendingInterrupts, events: this.events };
  }
}

const tabs = new Map();

createInterface({ input: process.stdin })
  .on("line", async (line) => {
    const { call, tab, method, args } = JSON.parse(line);
    try {
      if (method === "open") tabs.set(tab, new (args[0] === "chat" ? AiSdkTab : AgUiTab)(args[1]));
      else await tabs.get(tab)[method](...args.map((arg) => arg ?? undefined));
      console.log(JSON.stringify({ call, value: tabs.get(tab).look() }));
    } catch (error) {
      console.log(JSON.stringify({ call, error: String(error) }));
    }
  })
  .on("close", () => process.exit());
