"""Workflows that write through an ORM, and then dawdle in mid-transaction until the test lets them go on."""

import asyncio
import os
import time
from pathlib import Path

import django
from django.conf import settings
from django.db import models, transaction
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from noeta_pg import App
from noeta_pg.django import atomic
from noeta_pg.sqlalchemy import session

database = conninfo_to_dict(os.environ["NOETA_DSN"])
postgres = {"ENGINE": "django.db.backends.postgresql", "NAME": database["dbname"], "OPTIONS": database}
settings.configure(DATABASES={"default": postgres})
django.setup()


class Entry(models.Model):
    pid = models.IntegerField(primary_key=True)

    class Meta:
        app_label = "books"
        db_table = "ledger"


class Base(DeclarativeBase):
    pass


class Line(Base):
    __tablename__ = "ledger"
    pid: Mapped[int] = mapped_column(primary_key=True)


def hold():
    Path("written").touch()
    while not Path("go").exists():
        time.sleep(0.01)
    return os.getpid()


def by_django(conn):
    with atomic(conn), transaction.atomic():
        Entry.objects.create(pid=os.getpid())
        transaction.on_commit(Path(f"committed-{os.getpid()}").touch)
    return hold()


def by_session(conn):
    with session(conn) as orm:
        orm.add(Line(pid=os.getpid()))
        orm.commit()
    return hold()


async def by_async_session(conn):
    async with session(conn) as orm:
        orm.add(Line(pid=os.getpid()))
        await orm.commit()
    return await asyncio.to_thread(hold)


app = App()


@app.workflow
async def book(ctx, function):
    return await ctx.transaction("book", globals()[function])
