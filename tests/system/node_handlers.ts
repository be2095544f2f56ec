// Handlers for test_node_worker.py, which copies this beside the example. They leave marks in the working folder.
import { appendFileSync, existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Task } from "./task.ts";
import { serve } from "./worker.ts";

/** An effect that lasts until the test makes a file of its name. */
const gated = (task: Task, id: string) =>
  task.effect(id, async () => {
    const mark = (what: string) => appendFileSync("marks", `${id} ${what}\n`);
    mark("began");
    try {
      while (!existsSync(id)) await sleep(10, null, { signal: task.signal });
    } catch (error) {
      mark("aborted");
      throw error;
    }
    mark("done");
    return id;
  });

await serve(
  {
    two: async (task) => [await gated(task, "first"), await gated(task, "second")],
    asks: async (task) => [await gated(task, "first"), task.approve("ok", { prompt: "Go on?" })],
    echo: async (task) => task.input,
    throws: async () => Promise.reject(new RangeError("no such order")),
    unstorable: async () => "\0",
  },
  JSON.parse(process.argv[2]),
);
