"""`noeta-pg purge`."""

import click

from noeta_pg.cli._arguments import LABEL, each_once
from noeta_pg.cli._database import client_option
from noeta_pg.cli._terminal import brief, json_option
from noeta_pg.cli.prune import report
from noeta_pg.client import Client


@click.command()
@click.argument("task_id", metavar="[TASK]", required=False)
@click.option("--of-tenant", metavar="NAME", help="The trees of this tenant: all, or those that --label chooses.")
@click.option(
    "--label",
    "labels",
    type=LABEL,
    multiple=True,
    callback=each_once,
    help="The trees whose root has this label. Repeatable.",
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@json_option
@client_option
def purge(
    client: Client, task_id: str | None, of_tenant: str | None, labels: list[tuple[str, str]], yes: bool, as_json: bool
) -> None:
    """Delete tasks, alive or not, with every trace of them, for good.

    Name a root task, or choose root tasks by tenant or label. Their descendants go too. It needs eraser access.
    """
    if (task_id is None) == (of_tenant is None and not labels):
        raise click.UsageError("Give either TASK, or --of-tenant or --label.")
    if task_id is not None:
        chosen = f"task {task_id} ({client.task(task_id).kind}) and its descendants"
    else:
        marks = [f"tenant {of_tenant}"] * (of_tenant is not None) + [f"{key}={value}" for key, value in labels]
        chosen = f"every root task with {' and '.join(marks)}, and their descendants"
    if not yes:
        click.confirm(f"Delete {brief(chosen, 2000)}, for good?", abort=True, err=True)
    if task_id is not None:
        report(client.purge(task_id), as_json)
    else:
        report(client.purge_many(tenant=of_tenant, labels=dict(labels) or None), as_json)
