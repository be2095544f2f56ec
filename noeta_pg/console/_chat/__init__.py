"""Conversations in the protocols of chat front ends.

`_acting` does what a request asks, `_reading` follows the transcript, and `_turns` folds it. `_ai_sdk` and `_ag_ui`
translate at both ends, and only they need the `ui` extra.
"""
