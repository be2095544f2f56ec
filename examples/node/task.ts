// One claim on one task. Its handler runs from the top at each claim, and the log answers for what is already done.
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

export type Handler = (task: Task) => Promise<unknown>;
type Event = { type: string; data: any };
type Part = { events: Event[]; more: boolean; cancelled: boolean };
// node-postgres gives a bigint as a string. An epoch is only ever handed back, so it stays one.
export type Claimed = Part & { task_id: string; kind: string; epoch: string };

export const RELEASE = { release: true };
export const CANCELLED = { end: { outcome: "cancelled" } };
const failed = (error: unknown) => ({ end: { outcome: "failed", error: { message: String(error) } } });

const code = (error: unknown) => (error instanceof pg.DatabaseError && error.code) || "08006"; // No reply at all.
const isTransient = (error: unknown) => /^(08|40|53|57|25006|55P03)/.test(code(error));
const isFenced = (error: unknown) => /^NT00[1-4]/.test(code(error));
const itemsIn = (log: Event[]) => log.flatMap((event) => (event.type === "InputTaken" ? event.data.items : []));

export class Task {
  private log: Event[] = []; // A log counts from 1 with no gaps, so its length is its last seq.
  private aborter = new AbortController();
  private exit?: object;
  private lease?: NodeJS.Timeout;
  private expired = false;
  /** Aborted by a cancel or a lost claim. Pass it to whatever takes time. */
  readonly signal = this.aborter.signal;

  constructor(private pool: pg.Pool, readonly claim: Claimed, private shutdown: AbortSignal) {}

  get input() {
    return this.log[0].data.input;
  }

  /** Ask a person. Until they answer, no worker holds the task. */
  approve(id: string, detail: { prompt: string; tool?: string; arguments?: object }): boolean {
    const answer = itemsIn(this.log).find((item) => item.type === "Answer" && item.request_id === id);
    if (!answer) throw this.stop({ wait: { on: "approval", ids: [id], detail: { [id]: detail }, only: true } });
    return answer.decision === "allow";
  }

  /** Do something that must not happen twice, and log its result, which is JSON. Await each before the next. */
  async effect<T>(id: string, work: () => Promise<T>): Promise<T> {
    const last = this.log.findLastIndex((event) => event.type.startsWith("Effect") && event.data.id === id);
    if (this.log[last]?.type === "EffectDone") return this.log[last].data.result;

    // If it was begun and never done, the kernel has kept the task stopped until a person made this choice.
    const choice = last < 0 ? null : itemsIn(this.log.slice(last)).find((item) => item.resume)?.resume;

    let result = choice?.data;
    if (choice?.action !== "result") {
      if (this.exit || this.shutdown.aborted) throw this.stop(RELEASE);
      const begin = [{ id, effect: true, in_doubt_until: "resume" }];
      await this.append([{ type: "EffectBegun", data: { id } }], { begin });
      this.signal.throwIfAborted();
      result = await work();
    }
    await this.append([{ type: "EffectDone", data: { id, result } }], { finish: [id] });
    return result;
  }

  /** Abort the handler, and choose the patch that hands the task back. The first choice stands. */
  stop(patch: object): Error {
    this.exit ??= patch;
    this.aborter.abort();
    return this.signal.reason;
  }

  /** Stop at this time unless renewed again, even if the database cannot be reached to say so. */
  holdUntil(time: number) {
    clearTimeout(this.lease);
    this.lease = setTimeout(() => {
      this.expired = true;
      this.stop(RELEASE);
    }, time - performance.now());
  }

  async run(handler: Handler) {
    try {
      let part: Part = this.claim;
      this.log = part.events;
      while (part.more) {
        part = await this.call("take($1, $2, $3)", this.log.length);
        this.log = this.log.concat(part.events);
      }
      if (part.cancelled) throw this.stop(CANCELLED);
      this.stop({ end: { outcome: "completed", result: await handler(this) } });
    } catch (error) {
      this.stop(code(error) === "NT007" ? CANCELLED : failed(error));
    }
    await this.append([], this.exit).catch((error) => {
      if (isFenced(error) || this.expired) throw error;
      return this.append([], failed(error)); // The patch was refused: a result too large, say.
    });
  }

  private async append(events: Event[], patch?: object) {
    const fenced = { ...patch, after_seq: this.log.length };
    await this.call("append($1, $2, $3, $4)", JSON.stringify(events), JSON.stringify(fenced));
    this.log.push(...events);
  }

  /** Call the kernel as this claim's holder, through any failure that the lease outlasts. */
  private async call(what: string, ...values: unknown[]) {
    for (let again = false; ; again = true) {
      try {
        const { task_id, epoch } = this.claim;
        return (await this.pool.query(`select * from noeta.${what}`, [task_id, epoch, ...values])).rows[0];
      } catch (error) {
        if (again && code(error) === "NT004") return; // The log has moved: it was only the reply that got lost.
        if (!isTransient(error) || this.expired) throw error;
        await sleep(200);
      }
    }
  }
}
