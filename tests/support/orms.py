"""Django can be configured only once in a process."""

from django.apps import apps
from django.conf import settings


def set_up_django():
    if not settings.configured:
        settings.configure(TIME_ZONE="Asia/Kathmandu")
        apps.populate([])
