// The loops of a worker: listen, claim and renew. docs/languages.md explains them.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { asUrl } from "./dsn.ts";
import { CANCELLED, type Claimed, type Handler, RELEASE, Task } from "./task.ts";

const SCHEMA_VERSION = 1;
const report = (error: unknown) => console.error(String(error));

/** Run tasks of these kinds until SIGTERM or SIGINT. `lease` and `poll` are in milliseconds. */
export async function serve(
  handlers: Record<string, Handler>,
  { queue = "default", slots = 10, lease = 30_000, poll = 1000 } = {},
) {
  const [name, kinds, interval] = [`node-${randomUUID()}`, Object.keys(handlers), `${lease} ms`];
  const timeouts = { connectionTimeoutMillis: lease / 3, statement_timeout: lease / 3, query_timeout: lease / 2 };
  const config = { connectionString: asUrl(process.env.NOETA_DSN), application_name: name, ...timeouts };
  const pool = new pg.Pool({ ...config, max: slots + 2 }).on("error", report); // Two spare, to claim and to renew.
  const tasks = new Set<Task>();
  const shutdown = new AbortController();
  const [work, news] = [new Bell(), new Bell()];

  async function listen() {
    const client = new pg.Client({ ...config, keepAlive: true });
    try {
      await client.on("error", report).connect();
      const channels = await client.query("select noeta.queue_channel($1), noeta.worker_channel($2)", [queue, name]);
      const { queue_channel, worker_channel } = channels.rows[0];
      client.on("notification", ({ channel }) => (channel === queue_channel ? work : news).ring());
      await client.query(`listen ${pg.escapeIdentifier(queue_channel)}; listen ${pg.escapeIdentifier(worker_channel)}`);
      for (const bell of [work, news]) bell.ring(); // For whatever happened while nobody listened.
      await once(client, "end");
    } finally {
      await client.end();
    }
  }

  async function claim() {
    if (tasks.size >= slots || shutdown.signal.aborted) return work.wait(poll);
    const until = performance.now() + lease; // From before the call, so that the lease is never overestimated.
    const values = [name, queue, slots - tasks.size, interval, kinds];
    for (const row of (await pool.query<Claimed>("select * from noeta.claim($1, $2, $3, $4, $5)", values)).rows) {
      const task = new Task(pool, row, shutdown.signal);
      tasks.add(task);
      task.holdUntil(until);
      task.run(handlers[row.kind]).catch(report).finally(() => (tasks.delete(task), work.ring()));
    }
    // Nothing announces a deadline or a lapsed lease, so ask when the next one is.
    const due = await pool.query("select date_part('epoch', noeta.next_due($1, $2)) * 1000 ms", [queue, kinds]);
    await work.wait(Math.min(Math.max(due.rows[0].ms ?? poll, 20), poll));
  }

  async function renew() {
    const [held, until] = [[...tasks], performance.now() + lease];
    if (held.length > 0) {
      const values = [held.map((task) => task.claim.task_id), held.map((task) => task.claim.epoch), interval];
      for (const [i, row] of (await pool.query("select * from noeta.renew($1, $2, $3)", values)).rows.entries()) {
        if (row.held) held[i].holdUntil(until);
        if (!row.held || row.cancelled) held[i].stop(row.held ? CANCELLED : RELEASE);
      }
    }
    await news.wait(Math.min(lease / 3, poll));
  }

  const schema = (await pool.query("select * from noeta.schema_version()")).rows[0];
  if (schema.last_breaking > SCHEMA_VERSION) throw new Error(`schema ${schema.version} is too new for this worker`);
  for (const signal of ["SIGTERM", "SIGINT"]) process.once(signal, () => (shutdown.abort(), work.ring()));
  console.log(`${name} serves ${kinds.join(", ")}`);

  void repeat(listen);
  void repeat(renew);
  await repeat(claim, () => shutdown.signal.aborted && tasks.size === 0);
  process.exit(0);
}

async function repeat(turn: () => Promise<void>, done = () => false) {
  while (!done()) await turn().catch((error) => (report(error), sleep(200)));
}

/** A sleep that a ring cuts short, even a ring that came before it. */
class Bell {
  private rung = new AbortController();
  ring = () => this.rung.abort();
  async wait(ms: number) {
    await sleep(ms, null, { signal: this.rung.signal }).catch(() => (this.rung = new AbortController()));
  }
}
