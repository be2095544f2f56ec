"""OpenTelemetry traces and metrics for a worker."""

import hashlib
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

try:
    from opentelemetry import metrics, trace
except ModuleNotFoundError:
    raise ImportError("OpenTelemetry needs an extra: install noeta-pg[otel]") from None

from noeta_pg._steps import running_step
from noeta_pg.worker import Claim, Worker

__all__ = ["instrument"]

_BUCKETS = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800]


def instrument(
    worker: Worker,
    *,
    sample: float = 1.0,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
) -> None:
    """Have a worker report to these providers, by default the global ones. `sample` is the share of trees to trace.

    A tree is one trace, whose id is worked out from its root's. So every worker agrees on it, and nothing is stored.
    """
    if not 0 <= sample <= 1:
        raise ValueError(f"sample must be from 0 to 1, not {sample}")
    meter = metrics.get_meter("noeta_pg", meter_provider=meter_provider)
    worker._host.observer = _Observer(trace.get_tracer("noeta_pg", tracer_provider=tracer_provider), meter, sample)

    def signals(_: metrics.CallbackOptions) -> Iterable[metrics.Observation]:
        return [metrics.Observation(count, {"name": name}) for name, count in worker.health()["counters"].items()]

    meter.create_observable_counter("noeta.worker.signals", [signals], description="Reliability signals")
    meter.create_observable_gauge(
        "noeta.worker.running", [lambda _: [metrics.Observation(worker.health()["running"])]], description="Claims held"
    )


@dataclass
class _Traced:
    kind: str
    span: trace.Span
    #: Each activity's span, and when it began.
    in_flight: dict[str, tuple[trace.Span, float]] = field(default_factory=dict)
    handed_back: bool = False


class _Observer:
    def __init__(self, tracer: trace.Tracer, meter: metrics.Meter, sample: float) -> None:
        self._tracer = tracer
        self._sample = sample
        self._ended = meter.create_counter("noeta.tasks.ended", description="Tasks that this worker ended")
        self._claims, self._activities = (
            meter.create_histogram(f"noeta.{name}.duration", "s", explicit_bucket_boundaries_advisory=_BUCKETS)
            for name in ("claim", "activity")
        )

    @contextmanager
    def claimed(self, claim: Claim, kind: str) -> Iterator[None]:
        trace_id = _number(claim.root_id, 16)
        flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if trace_id % 2**32 < self._sample * 2**32 else 0)
        task = trace.SpanContext(trace_id, _number(claim.task_id, 8), is_remote=True, trace_flags=flags)
        since = time.monotonic()
        ids = {"noeta.task_id": claim.task_id, "noeta.root_id": claim.root_id, "noeta.parent_id": claim.parent_id}
        attributes: dict[str, str | int] = {"noeta.kind": kind, "noeta.epoch": claim.epoch}
        attributes |= {name: task_id for name, task_id in ids.items() if task_id}

        context = trace.set_span_in_context(trace.NonRecordingSpan(task))
        with self._tracer.start_as_current_span(kind, context, trace.SpanKind.CONSUMER, attributes) as span:
            claim.local[self] = traced = _Traced(kind, span)
            try:
                yield
            finally:
                if not traced.handed_back:
                    span.set_status(trace.StatusCode.ERROR, "claim_lost")
                while traced.in_flight:
                    _, (activity, _) = traced.in_flight.popitem()
                    activity.set_status(trace.StatusCode.ERROR, "the claim ended first")
                    activity.end()
                self._claims.record(time.monotonic() - since, {"kind": kind})

    @contextmanager
    def transacting(self, claim: Claim) -> Iterator[None]:
        step, since = running_step.get(None), time.monotonic()
        span = self._tracer.start_span(step.name if step else "transaction")
        try:
            with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
                try:
                    yield
                except Exception as error:
                    span.set_status(trace.StatusCode.ERROR, type(error).__name__)
                    raise
        finally:
            self._activities.record(time.monotonic() - since, {"kind": claim.local[self].kind})

    def appended(self, claim: Claim, events: list[dict[str, Any]], patch: dict[str, Any]) -> None:
        traced: _Traced = claim.local[self]
        span, in_flight, traced.handed_back = traced.span, traced.in_flight, not claim.held
        kind, finished = traced.kind, set(patch.get("finish") or ())
        failures = dict(_failures(events, finished))
        for key in list(in_flight) if not claim.held or "restart" in patch else finished & in_flight.keys():
            activity, since = in_flight.pop(key)
            if key in failures:
                activity.set_status(trace.StatusCode.ERROR, failures[key])
            activity.end()
            finished.discard(key)
            self._activities.record(time.monotonic() - since, {"kind": kind})
        for begun in patch.get("begin") or ():
            if begun["id"] not in finished and begun["id"] not in in_flight:
                activity = self._tracer.start_span(begun.get("name") or begun["id"], trace.set_span_in_context(span))
                in_flight[begun["id"]] = activity, time.monotonic()

        if "restart" in patch:
            span.add_event("restart")
        if wait := patch.get("wait"):
            span.add_event("wait", {"on": wait["on"]})
        elif park := patch.get("park"):
            span.set_status(trace.StatusCode.ERROR, park["reason"])
        elif end := patch.get("end"):
            span.set_attribute("noeta.outcome", end["outcome"])
            self._ended.add(1, {"kind": kind, "outcome": end["outcome"]})
            if end["outcome"] == "failed":  # Its message may hold users' data, so that stays in the log.
                span.set_status(trace.StatusCode.ERROR)


def _failures(events: list[dict[str, Any]], finished: set[str]) -> Iterator[tuple[str, str | None]]:
    """The activities that these events say have failed, each with its exception's class if the event has that."""
    for event in events:
        match event["type"], event["data"]:
            case "StepFinished", {"op": op, "error": {"type": str(name)}}:
                yield str(op), name
            case "ModelFailed", {"error": {"type": str(name)}}:
                yield from ((key, name) for key in finished)
            case "ToolFinished", {"call_id": str(key), "outcome": "failed"}:
                yield key, None


def _number(text: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:size]) or 1
