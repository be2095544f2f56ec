"""The API's verbs that delete tasks. They exist only where the application asks for them.

They have no time limit. One that is cut off goes on from where it was when it is sent again.
"""

from fastapi import APIRouter

from noeta_pg.console._context import Console
from noeta_pg.console._paths import TaskId
from noeta_pg.console._shapes import Deleted, Prune, PurgeMany

router = APIRouter()


@router.post("/tasks/{task_id}/purge")
async def purge(console: Console, task_id: TaskId) -> Deleted:
    """Delete a root task and its descendants for good, alive or not."""
    return Deleted(deleted=await console.sender.purge(task_id))


@router.post("/purge_many")
async def purge_many(console: Console, body: PurgeMany) -> Deleted:
    """Purge every tree whose root has this tenant, these labels, or both."""
    return Deleted(deleted=await console.sender.purge_many(**body.model_dump()))


@router.post("/prune")
async def prune(console: Console, body: Prune) -> Deleted:
    """Delete the trees that ended long enough ago, and whose roots match."""
    return Deleted(deleted=await console.sender.prune(**body.model_dump()))
