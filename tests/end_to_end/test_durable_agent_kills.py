"""A real worker, killed while runs of a Pydantic AI agent are in a model call, a safe tool and an effect."""

from pathlib import Path

from noeta_pg import Client
from tests.support import until
from tests.support.processes import Workers


def test_a_kill_repeats_no_finished_call_and_an_effect_only_when_told_to(dsn, tmp_path):
    hangs_in = {"model": "model2", "safe": "look", "retried": "pay", "supplied": "pay"}

    def calls(task_id):
        file = tmp_path / f"{task_id}.calls"
        return " ".join(file.read_text().split()) if file.exists() else ""

    app = Path(__file__).with_name("killable_durable_agent.py")
    with Workers(app, dsn, tmp_path) as workers, Client(dsn) as client:
        first = workers.start(lease=3, poll=0.1)
        for task_id, prompt in hangs_in.items():
            client.start("teller", prompt, task_id)
        until(lambda: all(calls(task_id).endswith(call) for task_id, call in hangs_in.items()), timeout=60)
        first.sigkill()
        (tmp_path / "go").touch()
        workers.start(lease=60, poll=0.1)

        until(lambda: client.task("retried").stopped and client.task("supplied").stopped, timeout=60)
        assert "Interrupted during pay," in client.task("retried").notice
        assert calls("retried") == "model0 look model1 pay"
        client.resume("retried")
        client.resume("supplied", "result", {"receipt": 7})

        assert {task_id: (client.result(task_id, timeout=30), calls(task_id)) for task_id in hangs_in} == {
            "model": ("paid", "model0 look model1 pay model2 model2"),
            "safe": ("paid", "model0 look look model1 pay model2"),
            "retried": ("paid", "model0 look model1 pay pay model2"),
            "supplied": ('{"receipt":7}', "model0 look model1 pay model2"),
        }
