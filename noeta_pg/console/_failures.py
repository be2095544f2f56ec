"""Why a task failed, in a line. A handler may end with any JSON as its error, so no shape is taken for granted."""

_LONGEST_MESSAGE = 300


def failure(task: str) -> str:
    """An expression for a row of `noeta.tasks`: `{type, message, step, is_cut}`, or null if it has no error.

    `type` is the exception's class, or else the error's code. It and `step` may be null.
    """
    return f"""(
      select json_build_object(
        'type', left(coalesce(nullif(error ->> 'type', ''), nullif(error ->> 'code', '')), 100),
        'step', left(error ->> 'step', 600),
        'message', left(message, {_LONGEST_MESSAGE}), 'is_cut', length(message) > {_LONGEST_MESSAGE}
      )
      from (select {task}.error where {task}.outcome <> 'completed' offset 0) ended,
        coalesce(error ->> 'message', error #>> '{{}}') message
      where error is not null
    )"""
