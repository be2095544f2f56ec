"""OpenTelemetry, with the real SDK exporting to memory."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from noeta_pg import App, TaskFailed, Worker, current_step
from noeta_pg.agent import Agent, tool
from noeta_pg.agent.plugins import Subagents
from noeta_pg.otel import instrument
from tests.support import until_async
from tests.support.running import Running
from tests.support.scripted import Scripted, call


class Telemetry:
    def __init__(self, dsn):
        self._dsn, self._spans, self._metrics = dsn, InMemorySpanExporter(), None
        self.traces = TracerProvider(shutdown_on_exit=False)
        self.traces.add_span_processor(SimpleSpanProcessor(self._spans))

    @asynccontextmanager
    async def running(self, app, sample=1, lease=90):
        worker, self._metrics = Worker(app, self._dsn, grace=0, lease=lease), InMemoryMetricReader()
        meters = MeterProvider([self._metrics], shutdown_on_exit=False)
        instrument(worker, sample=sample, tracer_provider=self.traces, meter_provider=meters)
        async with worker, Running(self._dsn) as run:
            yield run

    @property
    def spans(self):
        return self._spans.get_finished_spans()

    def paths(self):
        """For each trace, its spans, each named after its parent."""
        names, traces = {span.context.span_id: f"{span.name}/" for span in self.spans}, {}
        for span in self.spans:
            traces.setdefault(span.context.trace_id, set()).add(names.get(span.parent.span_id, "") + span.name)
        return sorted(traces.values(), key=len)

    def points(self, name):
        """The last worker's, by the values of their attributes."""
        [scope] = self._metrics.get_metrics_data().resource_metrics[0].scope_metrics
        points = [point for metric in scope.metrics if metric.name == name for point in metric.data.data_points]
        return {" ".join(p.attributes.values()): p.count if hasattr(p, "count") else p.value for p in points}


@pytest.fixture
def otel(dsn):
    return Telemetry(dsn)


@pytest.fixture
def app(otel):
    app = App()

    def fetch(*_):
        with otel.traces.get_tracer("shop").start_as_current_span("mine"):
            pass

    @app.workflow
    async def child(ctx):
        await ctx.transaction("book", fetch)

    @app.workflow
    async def parent(ctx):
        await ctx.step("quote", fetch)
        await ctx.approve("Go on?")
        await ctx.join([await ctx.spawn(child) for _ in range(2)])

    @app.workflow
    async def failing(ctx):
        await ctx.transaction("book", lambda conn: conn.execute("select 'a secret'::int"))

    @app.workflow
    async def stuck(ctx):
        await ctx.step("hang", asyncio.Event().wait)

    return app


async def test_a_tree_of_workflows_is_one_trace_across_waits_workers_and_children(otel, app):
    async with otel.running(app) as run:
        await run.waiting(await run.start("parent", task_id="t"))
    async with otel.running(app) as run:
        await run.answer("t", "approval-1", "allow")
        await run.result("t")
        await run.result(await run.start("child"))

    child = {"child", "child/book", "book/mine"}
    assert otel.paths() == [child, {"parent", "parent/quote", "parent/mine", *child}]
    claims = [span for span in otel.spans if span.name == "parent"]
    assert [len(span.events) for span in claims] == [1, 1, 0]
    assert claims[0].events[0].attributes == {"on": "approval"}
    assert claims[-1].attributes["noeta.outcome"] == "completed"
    assert [span.attributes.get("noeta.parent_id") for span in otel.spans if span.name == "child"] == ["t", "t", None]
    assert all(span.status.is_ok for span in otel.spans)

    assert otel.points("noeta.tasks.ended") == {"parent completed": 1, "child completed": 3}
    assert otel.points("noeta.claim.duration") == {"parent": 2, "child": 3}
    assert otel.points("noeta.activity.duration") == {"child": 3}


async def test_an_agent_and_its_subagent_are_one_trace(otel):
    app, pay = App(), tool(lambda: "paid", name="pay", approval=True)
    helper = Agent("helper", model=Scripted(call("pay"), "Paid."), tools=[pay])
    app.add(Agent("boss", model=Scripted(call("Agent", prompt="Pay."), "Done."), plugins=[Subagents([helper])]))
    async with otel.running(app) as run:
        [request] = await run.requests(tree=await run.start("boss", "hello", "t"))
        await run.waiting(request.task_id)
    async with otel.running(app) as run:
        await run.answer(request.task_id, request.request_id, "allow")
        await run.logged("t", "TurnEnded")
        await run.waiting("t")

    [trace] = otel.paths()
    assert trace == {"boss", "boss/a model call", "boss/Agent", "helper", "helper/a model call", "helper/pay"}
    assert all(span.status.is_ok for span in otel.spans)


async def test_a_failure_is_marked_and_its_message_stays_out(otel, app):
    async with otel.running(app) as run:
        with pytest.raises(TaskFailed, match="a secret"):
            await run.result(await run.start("failing"))
    assert [span.name for span in otel.spans if not span.status.is_ok] == ["book", "failing"]
    assert not any("secret" in span.to_json() for span in otel.spans)
    assert otel.points("noeta.tasks.ended") == {"failing failed": 1}


async def test_only_the_attempts_that_raise_are_marked(otel):
    app = App()

    def flaky():
        if current_step().attempt == 1:
            raise ValueError("a secret")

    @app.workflow
    async def flow(ctx):
        await asyncio.gather(ctx.step("flaky", flaky, retries=1, backoff=0), ctx.step("sound", str))

    async with otel.running(app) as run:
        await run.result(await run.start(flow))
    assert [span.status.is_ok for span in otel.spans if span.name == "flaky"] == [False, True]
    assert [(span.name, span.status.description) for span in otel.spans if not span.status.is_ok] == [
        ("flaky", "ValueError")
    ]
    assert not any("secret" in span.to_json() for span in otel.spans)


async def test_a_tool_call_or_model_call_that_fails_is_marked(otel):
    app, pay = App(), tool(lambda: 1 / 0, name="pay")
    app.add(Agent("agent", model=Scripted(call("pay"), ValueError("a secret")), tools=[pay], retries=0))
    async with otel.running(app) as run:
        await run.logged(await run.start("agent", "hello", "t"), "TurnEnded")
    assert [(span.name, span.status.is_ok) for span in otel.spans if span.name != "agent"] == [
        ("a model call", True),
        ("pay", False),
        ("a model call", False),
    ]
    assert not any("secret" in span.to_json() for span in otel.spans)


async def test_a_lost_claim_is_marked_and_counted(otel, app, db):
    async with otel.running(app) as run:
        await run.logged(await run.start("stuck", task_id="t"), "StepStarted")
        assert otel.points("noeta.worker.running") == {"": 1}
        db.execute("update noeta._task set epoch = epoch + 1")
        await run.signal("t", "news")
        await until_async(lambda: len(otel.spans) == 2)
    assert [span.status.description for span in otel.spans] == ["the claim ended first", "claim_lost"]
    assert otel.points("noeta.worker.signals") == {"claim_lost": 1}


async def test_sampling_keeps_or_drops_whole_trees_and_spares_the_metrics(otel, app):
    async with otel.running(app, sample=0.5) as run:
        for task_id in "abcdefgh":
            await run.start("parent", task_id=task_id)
        for task_id in "abcdefgh":
            await run.requests(task_id)
            await run.answer(task_id, "approval-1", "allow")
            await run.result(task_id)
    assert 0 < len(otel.paths()) < 8
    assert {len(trace) for trace in otel.paths()} == {6}
    assert otel.points("noeta.tasks.ended") == {"parent completed": 8, "child completed": 16}
