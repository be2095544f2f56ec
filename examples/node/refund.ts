// Serves the kind `refund`, whose input says in words what to refund. Run it with `node --import tsx refund.ts`.
import { appendFile } from "node:fs/promises";
import type { Task } from "./task.ts";
import { serve } from "./worker.ts";

async function refund(task: Task) {
  const allowed = task.approve("manager", { prompt: "Pay this refund?", tool: "pay", arguments: { what: task.input } });
  if (!allowed) return "The refund was declined.";

  const receipt = await task.effect("pay", async () => {
    // In place of a payment provider, which you would call with `fetch(url, { signal: task.signal })`.
    const receipt = `R-${Date.now()}`;
    await appendFile("refunds.log", JSON.stringify({ receipt, what: task.input }) + "\n");
    return receipt;
  });
  return `Refunded, with receipt ${receipt}.`;
}

await serve({ refund });
