"""The exceptions that noeta-pg raises."""


class NoetaError(Exception):
    """The base of every noeta-pg error. Its message is written for the user."""


class SchemaError(NoetaError):
    """The database's schema is missing, cannot be installed, or does not suit this release."""
