// What has been read of a conversation: its end, which grows, and perhaps one earlier page that the reader turned to.

import { remembered } from "./memory.js";
import { get } from "./server.js";

export function transcript(taskId) {
  /** The bounds of the earlier page, or null for the end. */
  const wanted = remembered(["transcript page", taskId], null);
  let earlier = null;

  const state = {
    end: null,
    /** The transcript's `live` row. */
    live: null,
    isWorkflow: false,
    /** The page to show: {bounds, entries, hasEarlier}. Only the end has no bounds. */
    get page() {
      return earlier ?? state.end;
    },
    turnTo: wanted.set,
    refresh,
  };

  async function read(bounds) {
    const page = await get("ui/conversation", { task_id: taskId, ...bounds });
    for (const entry of page.entries) entry.doer = page.doers[entry.seq];
    return page;
  }

  async function refresh() {
    const after_seq = state.end?.entries.at(-1)?.seq;
    let news = await read({ after_seq });
    const isBroken = after_seq && (news.more || news.entries[0]?.role === "rewind");
    if (isBroken) news = await read({});
    if (isBroken || !after_seq) state.end = { bounds: null, entries: news.entries, hasEarlier: news.more };
    else state.end.entries.push(...news.entries);
    state.live = news.live;
    state.isWorkflow = news.has_steps ?? state.isWorkflow;

    const bounds = wanted.get();
    if (!bounds) earlier = null;
    else if (bounds !== earlier?.bounds || isBroken) earlier = pageOf(bounds, await read(bounds));
  }

  /** Null if it is the end after all. */
  function pageOf(bounds, { entries, more }) {
    const forwards = "after_seq" in bounds;
    const first = state.end.entries[0]?.seq;
    if (entries[0]?.seq < first && entries[0].role !== "rewind") {
      return { bounds, entries, hasEarlier: forwards ? bounds.after_seq > 0 : more };
    }
    wanted.set(null);
    return null;
  }

  return state;
}
