"""Django can be configured only once in a process."""

from django.apps import apps
from django.conf import settings


def set_up_django():
    if not settings.configured:
        settings.configure(TIME_ZONE="Asia/Kathmandu")
        apps.populate([])


def state_of(conn):
    """All that an ORM might change about a connection, and which connection it is."""
    query = "select '{}'::jsonb, '::1'::inet, timestamptz '2030-01-01Z', current_setting('search_path'), current_user"
    row = conn.execute(query).fetchone()
    made = conn.row_factory, conn.cursor_factory, conn.prepare_threshold, conn.autocommit, conn.isolation_level
    return conn, repr(row), made, conn.info.parameter_status("TimeZone"), conn.pgconn.notice_handler
