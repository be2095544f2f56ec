"""What the first page reads: the open requests and stopped tasks, each one's card, and what closed it."""

from fastapi import APIRouter

from noeta_pg.console._waiting import _card, _fate, _open

router = APIRouter()
for part in (_open, _card, _fate):
    router.include_router(part.router)
