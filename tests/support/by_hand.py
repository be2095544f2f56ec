"""A conversation whose log a test writes itself, event by event, as any runtime may."""

import json


def said(inbox_seq):
    return "MessageAdded", {"inbox_seq": inbox_seq}


def replied(text, *calls, thinking=None):
    parts = [{"type": "thinking", "text": thinking}] if thinking else []
    parts += [{"type": "text", "text": text}]
    parts += [{"type": "call", "call_id": call_id, "name": "pay", "arguments": "{}"} for call_id in calls]
    return "ModelReplied", {"parts": parts, "usage": {}}


def finished(call_id):
    return "ToolFinished", {"call_id": call_id, "name": "pay", "outcome": "ok", "content": "paid"}


def ended(outcome="answered"):
    return "TurnEnded", {"outcome": outcome, "error": {"message": "no"} if outcome == "failed" else None, "usage": {}}


def approval(request_id="call-1"):
    detail = {"prompt": "Pay?", "tool": "pay", "arguments": {"amount": 5}}
    return {"on": "approval", "ids": [request_id], "detail": {request_id: detail}}


class ByHand:
    def __init__(self, db, task_id="t", input=None):
        self._db, self.task_id, self._epoch, self._n = db, task_id, None, 0
        db.execute("select noeta.start('k', %s, %s, %s)", [json.dumps(input), task_id, task_id])

    def say(self, message, timing="next_turn"):
        return self._db.execute("select noeta.say(%s, %s, %s) as seq", [self.task_id, message, timing]).fetchone()[
            "seq"
        ]

    def log(self, *events, **patch):
        """Append as the holder, after taking what is unread. Return the last seq that these events have."""
        held = "select epoch from noeta.tasks where task_id = %s and holder is not null"
        claim = """select epoch from noeta.claim('w', %s, lease => '1 hour', options => '{"protocol": 2}')"""
        if self._db.execute(held, [self.task_id]).rowcount:
            self._db.execute("select noeta.take(%s, %s)", [self.task_id, self._epoch])
        else:
            self._epoch = self._db.execute(claim, [self.task_id]).fetchone()["epoch"]
        before = self._db.execute("select seq from noeta.tasks where task_id = %s", [self.task_id]).fetchone()["seq"]
        logged = json.dumps([{"type": type, "data": data} for type, data in events])
        self._db.execute("select noeta.append(%s, %s, %s, %s)", [self.task_id, self._epoch, logged, json.dumps(patch)])
        return before + len(events)

    def turn(self, message, reply):
        name = self.say(message)
        self.log(said(name), replied(reply), ended())
        return name

    def stream(self, text, activity="reply", **more):
        self._n += 1
        chunk = {"task_id": self.task_id, "epoch": self._epoch, "activity": activity, "n": self._n, "text": text}
        self._db.execute("select noeta.stream(%s)", [json.dumps([chunk | more])])
