"""What the console's lists read. These routes are no part of the API, and change with the pages."""

from fastapi import APIRouter

from noeta_pg.console._lists import _charts, _failures, _schedules, _tasks, _tenants

router = APIRouter()
for _part in (_charts, _failures, _schedules, _tasks, _tenants):
    router.include_router(_part.router)
