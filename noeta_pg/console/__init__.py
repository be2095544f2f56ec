"""The web console and the HTTP API, as one ASGI app."""

try:
    from noeta_pg.console._app import create_app, create_chat_app
except ModuleNotFoundError as error:
    raise ImportError(f"The console needs an extra: install noeta-pg[console] ({error})") from None

__all__ = ["create_app", "create_chat_app"]
