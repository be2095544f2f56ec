-- Migration 1. Written by `make dump`.
\encoding utf8
COPY noeta._chunk (epoch, n, task_id, activity, text) FROM stdin;
\.
COPY noeta._event (seq, epoch, at, bytes, task_id, type, data) FROM stdin;
1	0	2026-12-26 08:01:32.19591+00	54	message	TaskCreated	{"kind": "message", "input": null, "queue": "default"}
1	0	2026-12-26 08:01:32.199408+00	55	approval	TaskCreated	{"kind": "approval", "input": null, "queue": "default"}
1	0	2026-12-26 08:01:32.199966+00	55	question	TaskCreated	{"kind": "question", "input": null, "queue": "default"}
1	0	2026-12-26 08:01:32.200355+00	53	signal	TaskCreated	{"kind": "signal", "input": null, "queue": "default"}
1	0	2026-12-26 08:01:32.200678+00	55	children	TaskCreated	{"kind": "children", "input": null, "queue": "default"}
1	0	2026-12-26 08:01:32.200976+00	52	timer	TaskCreated	{"kind": "timer", "input": null, "queue": "default"}
1	0	2026-12-26 08:01:32.201262+00	54	several	TaskCreated	{"kind": "several", "input": null, "queue": "default"}
1	0	2026-12-26 08:01:32.201598+00	51	long	TaskCreated	{"kind": "long", "input": null, "queue": "default"}
1	0	2026-12-26 08:01:32.201913+00	65	agent-approval	TaskCreated	{"kind": "agent-approval", "input": "Hello.", "queue": "default"}
1	0	2026-12-26 08:01:32.202251+00	65	agent-question	TaskCreated	{"kind": "agent-question", "input": "Hello.", "queue": "default"}
1	0	2026-12-26 08:01:32.202536+00	65	agent-children	TaskCreated	{"kind": "agent-children", "input": "Hello.", "queue": "default"}
1	0	2026-12-26 08:01:32.202819+00	63	agent-signal	TaskCreated	{"kind": "agent-signal", "input": "Hello.", "queue": "default"}
1	0	2026-12-26 08:01:32.2031+00	62	agent-timer	TaskCreated	{"kind": "agent-timer", "input": "Hello.", "queue": "default"}
1	0	2026-12-26 08:01:32.203415+00	61	agent-chat	TaskCreated	{"kind": "agent-chat", "input": "Hello.", "queue": "default"}
1	0	2026-12-26 08:01:32.20372+00	65	agent-schedule	TaskCreated	{"kind": "agent-schedule", "input": "Hello.", "queue": "default"}
1	0	2026-12-26 08:01:32.204063+00	175	group	TaskCreated	{"kind": "waiter", "input": {"wait": {"on": "group", "ids": ["all"], "only": true}, "children": [{"kind": "signal", "group": "all", "task_id": "member"}]}, "queue": "default"}
1	0	2026-12-26 08:01:32.204365+00	74	input	TaskCreated	{"kind": "waiter", "input": {"wait": {"on": "input"}}, "queue": "default"}
1	0	2026-12-26 08:01:32.204659+00	89	named-timer	TaskCreated	{"kind": "waiter", "input": {"wait": {"on": "input"}, "alarm": true}, "queue": "default"}
1	0	2026-12-26 08:01:32.205007+00	104	start-at	TaskCreated	{"kind": "echo", "input": "on time", "queue": "default", "start_at": "2026-12-27T08:01:32.204837+00:00"}
1	0	2026-12-26 08:01:32.206095+00	93	ended	TaskCreated	{"kind": "echo", "input": "naïve\\t\\\\ 🌱", "queue": "default", "labels": {"title": "Over"}}
1	0	2026-12-26 08:01:32.206555+00	111	ready	TaskCreated	{"kind": "echo", "input": "ready", "queue": "unserved", "priority": 3, "concurrency": {"key": "k", "limit": 1}}
1	0	2026-12-26 08:01:32.207829+00	53	cancelled	TaskCreated	{"kind": "signal", "input": null, "queue": "default"}
1	0	2026-12-26 08:01:32.208134+00	54	woken	TaskCreated	{"kind": "message", "input": null, "queue": "default"}
1	0	2026-12-26 08:01:32.20842+00	52	stopped	TaskCreated	{"kind": "effect", "input": null, "queue": "sealed"}
1	0	2026-12-26 08:01:32.208707+00	53	lapsed-effect	TaskCreated	{"kind": "effect", "input": null, "queue": "default"}
1	0	2026-12-26 08:01:32.208983+00	57	lapsed	TaskCreated	{"kind": "repeatable", "input": null, "queue": "default"}
1	0	2026-12-26 08:01:32.209257+00	60	agent-stopped	TaskCreated	{"kind": "agent-effect", "input": "Pay.", "queue": "sealed"}
1	0	2026-12-26 08:01:32.20971+00	61	agent-lapsed-effect	TaskCreated	{"kind": "agent-effect", "input": "Pay.", "queue": "default"}
1	0	2026-12-26 08:01:32.210046+00	66	agent-lapsed	TaskCreated	{"kind": "agent-repeatable", "input": "Read.", "queue": "default"}
1	0	2026-12-26 08:01:32.210379+00	87	kept-lost	TaskCreated	{"kind": "waiter", "input": {"kept": true, "wait": {"on": "input"}}, "queue": "sealed"}
1	0	2026-12-26 08:01:32.210706+00	88	kept-lapsed	TaskCreated	{"kind": "waiter", "input": {"kept": true, "wait": {"on": "input"}}, "queue": "default"}
2	1798272093594483	2026-12-26 08:01:33.628029+00	68	stopped	StepStarted	{"on": "step", "op": 0, "name": "pay", "effect": true, "attempt": 1}
2	1798272093595785	2026-12-26 08:01:33.628029+00	16	agent-stopped	MessageAdded	{"inbox_seq": 0}
3	1798272093595785	2026-12-26 08:01:33.628029+00	30	agent-stopped	ModelCalled	{"model": "function:scripted"}
2	1798272093595817	2026-12-26 08:01:33.628029+00	2	kept-lost	Waited	{}
3	1798272093595817	2026-12-26 08:01:33.628029+00	15	kept-lost	Waiting	{"on": "input"}
4	1798272093595785	2026-12-26 08:01:33.662718+00	283	agent-stopped	ModelReplied	{"model": "scripted", "parts": [{"name": "pay", "type": "call", "call_id": "call-1", "provider": {"tool_call_id": "call_0"}, "arguments": "{}"}], "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 1, "cache_read_tokens": 0, "cache_write_tokens": 0}, "finish_reason": null}
5	1798272093595785	2026-12-26 08:01:33.668127+00	57	agent-stopped	ToolStarted	{"name": "pay", "call_id": "call-1", "retry_safe": false}
1	0	2026-12-26 08:01:33.891432+00	100	b8388553-40aa-547b-881f-0a498aafd4ff	TaskCreated	{"kind": "echo", "input": "early", "queue": "default", "parent_id": "children", "unattended": false}
1	0	2026-12-26 08:01:33.893818+00	99	b2b04be5-efc7-53e4-97bf-6b28d7066636	TaskCreated	{"kind": "signal", "input": null, "queue": "default", "parent_id": "children", "unattended": false}
1	0	2026-12-26 08:01:33.898666+00	91	member	TaskCreated	{"kind": "signal", "group": "all", "input": null, "queue": "default", "parent_id": "group"}
2	1798272093858392	2026-12-26 08:01:33.89956+00	53	message	WaitStarted	{"on": "message", "op": 0, "name": "", "until": null}
3	1798272093858392	2026-12-26 08:01:33.89956+00	31	message	Waiting	{"on": "message", "only": true}
2	1798272093861283	2026-12-26 08:01:33.89956+00	63	approval	WaitStarted	{"on": "approval", "op": 0, "name": "Go ahead?", "until": null}
3	1798272093861283	2026-12-26 08:01:33.89956+00	106	approval	Waiting	{"on": "approval", "ids": ["approval-0"], "only": true, "detail": {"approval-0": {"prompt": "Go ahead?"}}}
2	1798272093861308	2026-12-26 08:01:33.89956+00	67	question	WaitStarted	{"on": "question", "op": 0, "name": "Which colour?", "until": null}
3	1798272093861308	2026-12-26 08:01:33.89956+00	217	question	Waiting	{"on": "question", "ids": ["question-0"], "only": true, "detail": {"question-0": {"questions": [{"id": "answer", "options": [{"label": "red"}, {"label": "blue"}], "question": "Which colour?", "multiSelect": false}]}}}
2	1798272093861317	2026-12-26 08:01:33.89956+00	54	signal	WaitStarted	{"on": "signal", "op": 0, "name": "go", "until": null}
3	1798272093861317	2026-12-26 08:01:33.89956+00	45	signal	Waiting	{"on": "signal", "ids": ["go"], "only": true}
2	1798272093861325	2026-12-26 08:01:33.89956+00	92	children	ChildSpawned	{"on": "spawn", "op": 0, "name": "echo", "child_id": "b8388553-40aa-547b-881f-0a498aafd4ff"}
3	1798272093861325	2026-12-26 08:01:33.89956+00	94	children	ChildSpawned	{"on": "spawn", "op": 1, "name": "signal", "child_id": "b2b04be5-efc7-53e4-97bf-6b28d7066636"}
4	1798272093861325	2026-12-26 08:01:33.89956+00	62	children	WaitStarted	{"on": "children", "op": 2, "name": "6a4c29c7", "until": null}
5	1798272093861325	2026-12-26 08:01:33.89956+00	121	children	Waiting	{"on": "children", "ids": ["b8388553-40aa-547b-881f-0a498aafd4ff", "b2b04be5-efc7-53e4-97bf-6b28d7066636"], "only": true}
2	1798272093861343	2026-12-26 08:01:33.89956+00	81	timer	WaitStarted	{"on": "timer", "op": 0, "name": "", "until": "2026-12-27T08:01:33.875838+00:00"}
3	1798272093861343	2026-12-26 08:01:33.89956+00	74	timer	Waiting	{"on": "timer", "only": true, "until": "2026-12-27T08:01:33.875838+00:00"}
2	1798272093861351	2026-12-26 08:01:33.89956+00	84	several	WaitStarted	{"on": "signal", "op": 0, "name": "go", "until": "2027-01-25T08:01:33.876018+00:00"}
3	1798272093861351	2026-12-26 08:01:33.89956+00	59	several	WaitStarted	{"on": "approval", "op": 1, "name": "Both?", "until": null}
4	1798272093861351	2026-12-26 08:01:33.89956+00	53	several	WaitStarted	{"on": "message", "op": 2, "name": "", "until": null}
5	1798272093861351	2026-12-26 08:01:33.89956+00	222	several	Waiting	{"of": [{"on": "signal", "ids": ["go"], "until": "2027-01-25T08:01:33.876018+00:00"}, {"on": "approval", "ids": ["approval-1"], "detail": {"approval-1": {"prompt": "Both?"}}}, {"on": "message"}], "on": "any", "only": true}
2	1798272093861358	2026-12-26 08:01:33.89956+00	71	long	StepStarted	{"on": "step", "op": 0, "name": "square", "effect": true, "attempt": 1}
2	1798272093861365	2026-12-26 08:01:33.89956+00	16	agent-approval	MessageAdded	{"inbox_seq": 0}
3	1798272093861365	2026-12-26 08:01:33.89956+00	30	agent-approval	ModelCalled	{"model": "function:scripted"}
2	1798272093861372	2026-12-26 08:01:33.89956+00	16	agent-question	MessageAdded	{"inbox_seq": 0}
2	1798272093861379	2026-12-26 08:01:33.89956+00	16	agent-children	MessageAdded	{"inbox_seq": 0}
2	1798272093861413	2026-12-26 08:01:33.89956+00	16	agent-signal	MessageAdded	{"inbox_seq": 0}
3	1798272093861413	2026-12-26 08:01:33.89956+00	30	agent-signal	ModelCalled	{"model": "function:scripted"}
2	1798272093861420	2026-12-26 08:01:33.89956+00	16	agent-timer	MessageAdded	{"inbox_seq": 0}
3	1798272093861420	2026-12-26 08:01:33.89956+00	30	agent-timer	ModelCalled	{"model": "function:scripted"}
2	1798272093861427	2026-12-26 08:01:33.89956+00	16	agent-chat	MessageAdded	{"inbox_seq": 0}
2	1798272093861434	2026-12-26 08:01:33.89956+00	16	agent-schedule	MessageAdded	{"inbox_seq": 0}
2	1798272093861441	2026-12-26 08:01:33.89956+00	2	group	Waited	{}
3	1798272093861441	2026-12-26 08:01:33.89956+00	45	group	Waiting	{"on": "group", "ids": ["all"], "only": true}
3	1798272093861372	2026-12-26 08:01:33.920698+00	30	agent-question	ModelCalled	{"model": "function:scripted"}
3	1798272093861379	2026-12-26 08:01:33.920698+00	30	agent-children	ModelCalled	{"model": "function:scripted"}
3	1798272093861427	2026-12-26 08:01:33.920698+00	30	agent-chat	ModelCalled	{"model": "function:scripted"}
3	1798272093861434	2026-12-26 08:01:33.920698+00	30	agent-schedule	ModelCalled	{"model": "function:scripted"}
4	1798272093861365	2026-12-26 08:01:33.941444+00	286	agent-approval	ModelReplied	{"model": "scripted", "parts": [{"name": "refund", "type": "call", "call_id": "call-1", "provider": {"tool_call_id": "call_0"}, "arguments": "{}"}], "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 1, "cache_read_tokens": 0, "cache_write_tokens": 0}, "finish_reason": null}
4	1798272093861413	2026-12-26 08:01:33.941444+00	286	agent-signal	ModelReplied	{"model": "scripted", "parts": [{"name": "listen", "type": "call", "call_id": "call-1", "provider": {"tool_call_id": "call_0"}, "arguments": "{}"}], "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 1, "cache_read_tokens": 0, "cache_write_tokens": 0}, "finish_reason": null}
4	1798272093861420	2026-12-26 08:01:33.941444+00	283	agent-timer	ModelReplied	{"model": "scripted", "parts": [{"name": "nap", "type": "call", "call_id": "call-1", "provider": {"tool_call_id": "call_0"}, "arguments": "{}"}], "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 1, "cache_read_tokens": 0, "cache_write_tokens": 0}, "finish_reason": null}
2	1798272093918464	2026-12-26 08:01:33.941444+00	2	input	Waited	{}
3	1798272093918464	2026-12-26 08:01:33.941444+00	15	input	Waiting	{"on": "input"}
2	1798272093918537	2026-12-26 08:01:33.941444+00	2	named-timer	Waited	{}
3	1798272093918537	2026-12-26 08:01:33.941444+00	73	named-timer	core/timer	{"at": "2026-12-27T08:01:33.921342+00:00", "name": "alarm", "text": null}
4	1798272093918537	2026-12-26 08:01:33.941444+00	15	named-timer	Waiting	{"on": "input"}
2	1798272093918546	2026-12-26 08:01:33.941444+00	68	ended	TaskEnded	{"usage": null, "result": "naïve\\t\\\\ 🌱", "outcome": "completed"}
2	1798272093918554	2026-12-26 08:01:33.941444+00	54	cancelled	WaitStarted	{"on": "signal", "op": 0, "name": "go", "until": null}
3	1798272093918554	2026-12-26 08:01:33.941444+00	45	cancelled	Waiting	{"on": "signal", "ids": ["go"], "only": true}
2	1798272093918561	2026-12-26 08:01:33.941444+00	53	woken	WaitStarted	{"on": "message", "op": 0, "name": "", "until": null}
3	1798272093918561	2026-12-26 08:01:33.941444+00	31	woken	Waiting	{"on": "message", "only": true}
2	1798272093918569	2026-12-26 08:01:33.941444+00	68	lapsed-effect	StepStarted	{"on": "step", "op": 0, "name": "pay", "effect": true, "attempt": 1}
2	1798272093918576	2026-12-26 08:01:33.941444+00	70	lapsed	StepStarted	{"on": "step", "op": 0, "name": "read", "effect": false, "attempt": 1}
2	1798272093918583	2026-12-26 08:01:33.941444+00	16	agent-lapsed-effect	MessageAdded	{"inbox_seq": 0}
3	1798272093918583	2026-12-26 08:01:33.941444+00	30	agent-lapsed-effect	ModelCalled	{"model": "function:scripted"}
3	1798272093861358	2026-12-26 08:01:33.941444+00	54	long	StepFinished	{"on": "step", "op": 0, "name": "square", "result": 0}
4	1798272093861372	2026-12-26 08:01:33.947603+00	345	agent-question	ModelReplied	{"model": "scripted", "parts": [{"name": "AskUserQuestion", "type": "call", "call_id": "call-1", "provider": {"tool_call_id": "call_0"}, "arguments": "{\\"questions\\": [{\\"question\\": \\"Which colour?\\"}]}"}], "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 7, "cache_read_tokens": 0, "cache_write_tokens": 0}, "finish_reason": null}
5	1798272093861372	2026-12-26 08:01:33.954097+00	68	agent-question	ToolStarted	{"name": "AskUserQuestion", "call_id": "call-1", "retry_safe": true}
5	1798272093861379	2026-12-26 08:01:33.954097+00	58	agent-children	ToolStarted	{"name": "Agent", "call_id": "call-1", "retry_safe": true}
4	1798272093861379	2026-12-26 08:01:33.947603+00	311	agent-children	ModelReplied	{"model": "scripted", "parts": [{"name": "Agent", "type": "call", "call_id": "call-1", "provider": {"tool_call_id": "call_0"}, "arguments": "{\\"prompt\\": \\"Refund it.\\"}"}], "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 5, "cache_read_tokens": 0, "cache_write_tokens": 0}, "finish_reason": null}
4	1798272093861427	2026-12-26 08:01:33.947603+00	206	agent-chat	ModelReplied	{"model": "scripted", "parts": [{"text": "Hello.", "type": "text"}], "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 2, "cache_read_tokens": 0, "cache_write_tokens": 0}, "finish_reason": null}
4	1798272093861434	2026-12-26 08:01:33.947603+00	346	agent-schedule	ModelReplied	{"model": "scripted", "parts": [{"name": "ScheduleWakeup", "type": "call", "call_id": "call-1", "provider": {"tool_call_id": "call_0"}, "arguments": "{\\"delay_seconds\\": 86400.0, \\"prompt\\": \\"Wake up.\\"}"}], "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 8, "cache_read_tokens": 0, "cache_write_tokens": 0}, "finish_reason": null}
5	1798272093861365	2026-12-26 08:01:33.950105+00	151	agent-approval	ApprovalAsked	{"wait": {"on": "approval", "ids": ["call-1"], "detail": {"call-1": {"tool": "refund", "prompt": "Refund it?", "arguments": {}}}}, "call_id": "call-1"}
5	1798272093861413	2026-12-26 08:01:33.950105+00	59	agent-signal	ToolStarted	{"name": "listen", "call_id": "call-1", "retry_safe": true}
5	1798272093861420	2026-12-26 08:01:33.950105+00	56	agent-timer	ToolStarted	{"name": "nap", "call_id": "call-1", "retry_safe": true}
4	1798272093861358	2026-12-26 08:01:33.950105+00	71	long	StepStarted	{"on": "step", "op": 1, "name": "square", "effect": true, "attempt": 1}
4	1798272093918583	2026-12-26 08:01:33.950105+00	283	agent-lapsed-effect	ModelReplied	{"model": "scripted", "parts": [{"name": "pay", "type": "call", "call_id": "call-1", "provider": {"tool_call_id": "call_0"}, "arguments": "{}"}], "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 1, "cache_read_tokens": 0, "cache_write_tokens": 0}, "finish_reason": null}
6	1798272093861365	2026-12-26 08:01:33.96208+00	120	agent-approval	Waiting	{"on": "approval", "ids": ["call-1"], "detail": {"call-1": {"tool": "refund", "prompt": "Refund it?", "arguments": {}}}}
5	1798272093918583	2026-12-26 08:01:33.96208+00	57	agent-lapsed-effect	ToolStarted	{"name": "pay", "call_id": "call-1", "retry_safe": false}
6	1798272093861413	2026-12-26 08:01:33.96208+00	76	agent-signal	core/parked	{"data": null, "wait": {"on": "signal", "ids": ["go"]}, "call_id": "call-1"}
6	1798272093861420	2026-12-26 08:01:33.96208+00	105	agent-timer	core/parked	{"data": null, "wait": {"on": "timer", "until": "2026-12-27T08:01:33.958951+00:00"}, "call_id": "call-1"}
5	1798272093861358	2026-12-26 08:01:33.96208+00	54	long	StepFinished	{"on": "step", "op": 1, "name": "square", "result": 1}
1	0	2026-12-26 08:01:33.964375+00	121	e95244e3-e118-59bc-8aaf-c6738d3b33ff	TaskCreated	{"kind": "agent-approval", "input": "Refund it.", "queue": "default", "parent_id": "agent-children", "unattended": false}
6	1798272093861372	2026-12-26 08:01:33.965789+00	201	agent-question	core/parked	{"data": null, "wait": {"on": "question", "ids": ["call-1"], "detail": {"call-1": {"questions": [{"id": "q1", "options": [], "question": "Which colour?", "multiSelect": false}]}}}, "call_id": "call-1"}
6	1798272093861379	2026-12-26 08:01:33.965789+00	99	agent-children	ChildSpawned	{"name": "agent-approval", "call_id": "call-1", "child_id": "e95244e3-e118-59bc-8aaf-c6738d3b33ff"}
7	1798272093861379	2026-12-26 08:01:33.965789+00	112	agent-children	core/parked	{"data": null, "wait": {"on": "children", "ids": ["e95244e3-e118-59bc-8aaf-c6738d3b33ff"]}, "call_id": "call-1"}
6	1798272093861427	2026-12-26 08:01:33.965789+00	13	agent-chat	HooksRan	{"events": 1}
6	1798272093861434	2026-12-26 08:01:33.965789+00	145	agent-schedule	ToolFinished	{"name": "ScheduleWakeup", "call_id": "call-1", "content": "It is 2026-12-26 08:01:33 UTC. You will be woken in 86400 seconds.", "outcome": "ok"}
7	1798272093861434	2026-12-26 08:01:33.965789+00	89	agent-schedule	core/timer	{"at": "2026-12-27T08:01:33.968512+00:00", "name": "schedule/wakeup", "text": "Wake up."}
5	1798272093948580	2026-12-26 08:01:33.984273+00	57	agent-lapsed	ToolStarted	{"name": "read", "call_id": "call-1", "retry_safe": true}
2	1798272093970238	2026-12-26 08:01:33.984273+00	16	e95244e3-e118-59bc-8aaf-c6738d3b33ff	MessageAdded	{"inbox_seq": 0}
3	1798272093970238	2026-12-26 08:01:33.984273+00	30	e95244e3-e118-59bc-8aaf-c6738d3b33ff	ModelCalled	{"model": "function:scripted"}
7	1798272093861358	2026-12-26 08:01:33.984273+00	54	long	StepFinished	{"on": "step", "op": 2, "name": "square", "result": 4}
8	1798272093861358	2026-12-26 08:01:33.986796+00	71	long	StepStarted	{"on": "step", "op": 3, "name": "square", "effect": true, "attempt": 1}
5	1798272093970238	2026-12-26 08:01:34.011271+00	151	e95244e3-e118-59bc-8aaf-c6738d3b33ff	ApprovalAsked	{"wait": {"on": "approval", "ids": ["call-1"], "detail": {"call-1": {"tool": "refund", "prompt": "Refund it?", "arguments": {}}}}, "call_id": "call-1"}
11	1798272093861434	2026-12-26 08:01:34.011271+00	13	agent-schedule	HooksRan	{"events": 1}
5	1798272093861427	2026-12-26 08:01:33.954097+00	153	agent-chat	TurnEnded	{"error": null, "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 2, "cache_read_tokens": 0, "cache_write_tokens": 0}, "outcome": "answered"}
5	1798272093861434	2026-12-26 08:01:33.954097+00	67	agent-schedule	ToolStarted	{"name": "ScheduleWakeup", "call_id": "call-1", "retry_safe": true}
2	1798272093948580	2026-12-26 08:01:33.954097+00	16	agent-lapsed	MessageAdded	{"inbox_seq": 0}
3	1798272093948580	2026-12-26 08:01:33.954097+00	30	agent-lapsed	ModelCalled	{"model": "function:scripted"}
2	1798272093948627	2026-12-26 08:01:33.954097+00	2	kept-lapsed	Waited	{}
3	1798272093948627	2026-12-26 08:01:33.954097+00	15	kept-lapsed	Waiting	{"on": "input"}
2	1798272093948663	2026-12-26 08:01:33.954097+00	58	b8388553-40aa-547b-881f-0a498aafd4ff	TaskEnded	{"usage": null, "result": "early", "outcome": "completed"}
2	1798272093948672	2026-12-26 08:01:33.954097+00	54	b2b04be5-efc7-53e4-97bf-6b28d7066636	WaitStarted	{"on": "signal", "op": 0, "name": "go", "until": null}
3	1798272093948672	2026-12-26 08:01:33.954097+00	45	b2b04be5-efc7-53e4-97bf-6b28d7066636	Waiting	{"on": "signal", "ids": ["go"], "only": true}
2	1798272093948679	2026-12-26 08:01:33.954097+00	54	member	WaitStarted	{"on": "signal", "op": 0, "name": "go", "until": null}
3	1798272093948679	2026-12-26 08:01:33.954097+00	45	member	Waiting	{"on": "signal", "ids": ["go"], "only": true}
4	1798272093948580	2026-12-26 08:01:33.968733+00	284	agent-lapsed	ModelReplied	{"model": "scripted", "parts": [{"name": "read", "type": "call", "call_id": "call-1", "provider": {"tool_call_id": "call_0"}, "arguments": "{}"}], "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 1, "cache_read_tokens": 0, "cache_write_tokens": 0}, "finish_reason": null}
7	1798272093861413	2026-12-26 08:01:33.968733+00	31	agent-signal	Waiting	{"on": "signal", "ids": ["go"]}
7	1798272093861420	2026-12-26 08:01:33.968733+00	60	agent-timer	Waiting	{"on": "timer", "until": "2026-12-27T08:01:33.958951+00:00"}
6	1798272093861358	2026-12-26 08:01:33.968733+00	71	long	StepStarted	{"on": "step", "op": 2, "name": "square", "effect": true, "attempt": 1}
7	1798272093861372	2026-12-26 08:01:33.982364+00	156	agent-question	Waiting	{"on": "question", "ids": ["call-1"], "detail": {"call-1": {"questions": [{"id": "q1", "options": [], "question": "Which colour?", "multiSelect": false}]}}}
8	1798272093861379	2026-12-26 08:01:33.982364+00	67	agent-children	Waiting	{"on": "children", "ids": ["e95244e3-e118-59bc-8aaf-c6738d3b33ff"]}
7	1798272093861427	2026-12-26 08:01:33.982364+00	15	agent-chat	Waiting	{"on": "input"}
8	1798272093861434	2026-12-26 08:01:33.982364+00	30	agent-schedule	ModelCalled	{"model": "function:scripted"}
9	1798272093861434	2026-12-26 08:01:33.985678+00	206	agent-schedule	ModelReplied	{"model": "scripted", "parts": [{"text": "Later.", "type": "text"}], "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 2, "cache_read_tokens": 0, "cache_write_tokens": 0}, "finish_reason": null}
4	1798272093970238	2026-12-26 08:01:34.004535+00	286	e95244e3-e118-59bc-8aaf-c6738d3b33ff	ModelReplied	{"model": "scripted", "parts": [{"name": "refund", "type": "call", "call_id": "call-1", "provider": {"tool_call_id": "call_0"}, "arguments": "{}"}], "usage": {"requests": 1, "input_tokens": 50, "output_tokens": 1, "cache_read_tokens": 0, "cache_write_tokens": 0}, "finish_reason": null}
10	1798272093861434	2026-12-26 08:01:34.004535+00	155	agent-schedule	TurnEnded	{"error": null, "usage": {"requests": 2, "input_tokens": 100, "output_tokens": 10, "cache_read_tokens": 0, "cache_write_tokens": 0}, "outcome": "answered"}
9	1798272093861358	2026-12-26 08:01:34.010097+00	54	long	StepFinished	{"on": "step", "op": 3, "name": "square", "result": 9}
10	1798272093861358	2026-12-26 08:01:34.016435+00	54	long	WaitStarted	{"on": "signal", "op": 4, "name": "go", "until": null}
11	1798272093861358	2026-12-26 08:01:34.016435+00	45	long	Waiting	{"on": "signal", "ids": ["go"], "only": true}
6	1798272093970238	2026-12-26 08:01:34.018271+00	120	e95244e3-e118-59bc-8aaf-c6738d3b33ff	Waiting	{"on": "approval", "ids": ["call-1"], "detail": {"call-1": {"tool": "refund", "prompt": "Refund it?", "arguments": {}}}}
12	1798272093861434	2026-12-26 08:01:34.018271+00	15	agent-schedule	Waiting	{"on": "input"}
3	1798272096611282	2026-12-26 08:01:36.614533+00	126	stopped	StepAttemptAbandoned	{"action": "park", "reason": "effect_in_flight", "in_flight": [{"id": "0", "name": "pay", "effect": true}], "baseline_seq": 1}
4	1798272096611282	2026-12-26 08:01:36.614533+00	125	stopped	core/notice	{"text": "Interrupted during pay, which may or may not have taken effect.", "origin": "system", "reason": "effect_in_flight"}
5	1798272096611282	2026-12-26 08:01:36.614533+00	31	stopped	Waiting	{"on": "message", "only": true}
6	1798272096614357	2026-12-26 08:01:36.614533+00	131	agent-stopped	StepAttemptAbandoned	{"action": "park", "reason": "effect_in_flight", "in_flight": [{"id": "call-1", "name": "pay", "effect": true}], "baseline_seq": 4}
7	1798272096614357	2026-12-26 08:01:36.614533+00	125	agent-stopped	core/notice	{"text": "Interrupted during pay, which may or may not have taken effect.", "origin": "system", "reason": "effect_in_flight"}
8	1798272096614357	2026-12-26 08:01:36.614533+00	31	agent-stopped	Waiting	{"on": "message", "only": true}
\.
COPY noeta._inbox (seq, at, bytes, wake, task_id, dedupe_key, sender, item) FROM stdin;
1	2026-12-26 08:01:33.957642+00	146	t	children	child:b8388553-40aa-547b-881f-0a498aafd4ff	{"role": "postgres", "task_id": "b8388553-40aa-547b-881f-0a498aafd4ff"}	{"type": "ChildEnded", "group": null, "usage": null, "result": "early", "status": "completed", "child_id": "b8388553-40aa-547b-881f-0a498aafd4ff"}
1	2026-12-26 08:01:36.632178+00	54	t	cancelled	\N	{"role": "postgres"}	{"type": "Cancel", "reason": null, "turn_only": false}
1	2026-12-26 08:01:36.635621+00	57	t	woken	\N	{"role": "postgres"}	{"type": "Say", "when": "next_turn", "message": "unread"}
\.
COPY noeta._renewal (task_id, epoch, lease_until) FROM stdin;
\.
COPY noeta._request (task_id, request_id, kind, detail, opened_at, until, closed_seq) FROM stdin;
approval	approval-0	approval	{"prompt": "Go ahead?"}	2026-12-26 08:01:33.88844+00	\N	\N
question	question-0	question	{"questions": [{"id": "answer", "options": [{"label": "red"}, {"label": "blue"}], "question": "Which colour?", "multiSelect": false}]}	2026-12-26 08:01:33.890691+00	\N	\N
several	approval-1	approval	{"prompt": "Both?"}	2026-12-26 08:01:33.897652+00	\N	\N
agent-approval	call-1	approval	{"tool": "refund", "prompt": "Refund it?", "arguments": {}}	2026-12-26 08:01:33.96159+00	\N	\N
agent-question	call-1	question	{"questions": [{"id": "q1", "options": [], "question": "Which colour?", "multiSelect": false}]}	2026-12-26 08:01:33.973251+00	\N	\N
e95244e3-e118-59bc-8aaf-c6738d3b33ff	call-1	approval	{"tool": "refund", "prompt": "Refund it?", "arguments": {}}	2026-12-26 08:01:34.018049+00	\N	\N
\.
COPY noeta._snapshot (task_id, state) FROM stdin;
agent-chat	{"state": "{\\"seq\\":6,\\"parent_id\\":null,\\"messages\\":[{\\"role\\":\\"user\\",\\"seq\\":2,\\"text\\":\\"Hello.\\"},{\\"role\\":\\"assistant\\",\\"seq\\":4,\\"model\\":\\"scripted\\",\\"parts\\":[{\\"text\\":\\"Hello.\\",\\"type\\":\\"text\\"}],\\"usage\\":{\\"requests\\":1,\\"input_tokens\\":50,\\"output_tokens\\":2,\\"cache_read_tokens\\":0,\\"cache_write_tokens\\":0},\\"finish_reason\\":null}],\\"queue\\":[],\\"turn\\":null,\\"last_turn\\":{\\"error\\":null,\\"usage\\":{\\"requests\\":1,\\"input_tokens\\":50,\\"output_tokens\\":2,\\"cache_read_tokens\\":0,\\"cache_write_tokens\\":0},\\"outcome\\":\\"answered\\",\\"answer\\":\\"Hello.\\"},\\"calls_made\\":0,\\"always\\":{},\\"children\\":{},\\"timers\\":{},\\"usage\\":{\\"requests\\":1,\\"input_tokens\\":50,\\"output_tokens\\":2,\\"cache_read_tokens\\":0,\\"cache_write_tokens\\":0},\\"stopped\\":false,\\"cancel\\":null,\\"for_hooks\\":[],\\"plugins\\":{\\"Compaction\\":{\\"job\\":null,\\"result\\":null,\\"failures\\":0,\\"compactions\\":0,\\"counted\\":{\\"seq\\":4,\\"tokens\\":52},\\"failed_in_turn\\":false}}}", "version": "agent 1, Compaction 1"}
long	{"state": "[[\\"TaskCreated\\",{\\"kind\\":\\"long\\",\\"input\\":null,\\"queue\\":\\"default\\"}],[\\"StepFinished\\",{\\"on\\":\\"step\\",\\"op\\":0,\\"name\\":\\"square\\",\\"result\\":0}],[\\"StepFinished\\",{\\"on\\":\\"step\\",\\"op\\":1,\\"name\\":\\"square\\",\\"result\\":1}],[\\"StepFinished\\",{\\"on\\":\\"step\\",\\"op\\":2,\\"name\\":\\"square\\",\\"result\\":4}],[\\"StepFinished\\",{\\"on\\":\\"step\\",\\"op\\":3,\\"name\\":\\"square\\",\\"result\\":9}],[\\"WaitStarted\\",{\\"on\\":\\"signal\\",\\"op\\":4,\\"name\\":\\"go\\",\\"until\\":null}]]", "version": "journal 1"}
\.
COPY noeta._stripe (stripe) FROM stdin;
\.
COPY noeta._task (task_id, kind, queue, status, outcome, stopped, unattended, labels, created_at, ended_at, ready_at, lane, priority, concurrency_limit, concurrency_key, root_id, parent_id, group_id, depth, has_children, holder, epoch, lease_until, kept, kept_lost, interrupted, seals, in_flight, baseline_seq, seq, snapshot_seq, watched_until, inbox_seq, taken_seq, handed_seq, inbox_read_seq, cancel_seq, interrupt_seq, wait_seq, wait_only, idle, deadline, blockers, met_seq, woken, timer_at, has_requests, new_events) FROM stdin;
start-at	echo	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.205007+00	\N	2026-12-27 08:01:32.204837+00	0	0	\N	\N	start-at	\N	\N	0	f	\N	0	\N	f	f	f	0	\N	\N	1	\N	\N	0	0	0	0	\N	\N	\N	t	f	\N	\N	\N	f	\N	f	\N
ready	echo	unserved	ready	\N	\N	f	{}	2026-12-26 08:01:32.206555+00	\N	2026-12-26 08:01:32.206555+00	2514172884538836781	3	1	k	ready	\N	\N	0	f	\N	0	\N	f	f	f	0	\N	\N	1	\N	\N	0	0	0	0	\N	\N	\N	f	f	\N	\N	\N	f	\N	f	\N
stopped	effect	sealed	waiting	\N	effect_in_flight	f	{}	2026-12-26 08:01:32.20842+00	\N	\N	0	0	\N	\N	stopped	\N	\N	0	f	\N	1798272096611282	\N	f	f	f	0	\N	1	5	\N	\N	0	0	0	0	\N	\N	5	t	f	\N	\N	\N	f	\N	f	\N
agent-stopped	agent-effect	sealed	waiting	\N	effect_in_flight	f	{}	2026-12-26 08:01:32.209257+00	\N	\N	0	0	\N	\N	agent-stopped	\N	\N	0	f	\N	1798272096614357	\N	f	f	f	0	\N	4	8	\N	\N	0	0	0	0	\N	\N	8	t	f	\N	\N	\N	f	\N	f	\N
message	message	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.19591+00	\N	\N	0	0	\N	\N	message	\N	\N	0	f	\N	1798272093858392	\N	f	f	f	0	\N	\N	3	\N	\N	0	0	0	0	\N	\N	3	t	f	\N	\N	\N	f	\N	f	\N
approval	approval	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.199408+00	\N	\N	0	0	\N	\N	approval	\N	\N	0	f	\N	1798272093861283	\N	f	f	f	0	\N	\N	3	\N	\N	0	0	0	0	\N	\N	3	t	f	\N	\N	\N	f	\N	t	\N
question	question	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.199966+00	\N	\N	0	0	\N	\N	question	\N	\N	0	f	\N	1798272093861308	\N	f	f	f	0	\N	\N	3	\N	\N	0	0	0	0	\N	\N	3	t	f	\N	\N	\N	f	\N	t	\N
signal	signal	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.200355+00	\N	\N	0	0	\N	\N	signal	\N	\N	0	f	\N	1798272093861317	\N	f	f	f	0	\N	\N	3	\N	\N	0	0	0	0	\N	\N	3	t	f	\N	\N	\N	f	\N	f	\N
timer	timer	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.200976+00	\N	2026-12-27 08:01:33.875838+00	0	0	\N	\N	timer	\N	\N	0	f	\N	1798272093861343	\N	f	f	f	0	\N	\N	3	\N	\N	0	0	0	0	\N	\N	3	t	f	2026-12-27 08:01:33.875838+00	\N	\N	f	\N	f	\N
several	several	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.201262+00	\N	2027-01-25 08:01:33.876018+00	0	0	\N	\N	several	\N	\N	0	f	\N	1798272093861351	\N	f	f	f	0	\N	\N	5	\N	\N	0	0	0	0	\N	\N	5	t	f	2027-01-25 08:01:33.876018+00	\N	\N	f	\N	t	\N
agent-lapsed	agent-repeatable	default	running	\N	\N	f	{}	2026-12-26 08:01:32.210046+00	\N	2026-12-26 08:01:32.210046+00	0	0	\N	\N	agent-lapsed	\N	\N	0	f	second	1798272093948580	2026-12-26 08:01:38.860447+00	f	f	f	0	[{"id": "call-1", "name": "read", "effect": false}]	4	5	\N	\N	0	0	0	0	\N	\N	\N	f	f	\N	\N	\N	f	\N	f	\N
long	long	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.201598+00	\N	\N	0	0	\N	\N	long	\N	\N	0	f	\N	1798272093861358	\N	f	f	f	0	\N	7	11	10	\N	0	0	0	0	\N	\N	11	t	f	\N	\N	\N	f	\N	f	\N
input	waiter	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.204365+00	\N	\N	0	0	\N	\N	input	\N	\N	0	f	\N	1798272093918464	\N	f	f	f	0	\N	\N	3	\N	\N	0	0	0	0	\N	\N	3	f	t	\N	\N	\N	f	\N	f	\N
named-timer	waiter	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.204659+00	\N	2026-12-27 08:01:33.921342+00	0	0	\N	\N	named-timer	\N	\N	0	f	\N	1798272093918537	\N	f	f	f	0	\N	\N	4	\N	\N	0	0	0	0	\N	\N	4	f	t	\N	\N	\N	f	2026-12-27 08:01:33.921342+00	f	\N
ended	echo	default	ended	completed	\N	f	{"title": "Over"}	2026-12-26 08:01:32.206095+00	2026-12-26 08:01:33.940254+00	\N	0	0	\N	\N	ended	\N	\N	0	f	\N	1798272093918546	\N	f	f	f	0	\N	\N	2	\N	\N	0	0	0	0	\N	\N	\N	f	f	\N	\N	\N	f	\N	f	\N
agent-lapsed-effect	agent-effect	default	running	\N	\N	f	{}	2026-12-26 08:01:32.20971+00	\N	2026-12-26 08:01:32.20971+00	0	0	\N	\N	agent-lapsed-effect	\N	\N	0	f	second	1798272093918583	2026-12-26 08:01:38.860447+00	f	f	f	0	[{"id": "call-1", "name": "pay", "effect": true}]	4	5	\N	\N	0	0	0	0	\N	\N	\N	f	f	\N	\N	\N	f	\N	f	\N
kept-lapsed	waiter	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.210706+00	\N	\N	0	0	\N	\N	kept-lapsed	\N	\N	0	f	second	1798272093948627	2026-12-26 08:01:38.860447+00	t	f	f	0	\N	\N	3	\N	\N	0	0	0	0	\N	\N	3	f	t	\N	\N	\N	f	\N	f	\N
children	children	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.200678+00	\N	\N	0	0	\N	\N	children	\N	\N	0	t	\N	1798272093861325	\N	f	f	f	0	\N	\N	5	\N	\N	1	0	0	0	\N	\N	5	t	f	\N	{b2b04be5-efc7-53e4-97bf-6b28d7066636}	\N	f	\N	f	\N
agent-approval	agent-approval	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.201913+00	\N	\N	0	0	\N	\N	agent-approval	\N	\N	0	f	\N	1798272093861365	\N	f	f	f	0	\N	1	6	\N	\N	0	0	0	0	\N	\N	6	f	f	\N	\N	\N	f	\N	t	\N
agent-question	agent-question	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.202251+00	\N	\N	0	0	\N	\N	agent-question	\N	\N	0	f	\N	1798272093861372	\N	f	f	f	0	\N	4	7	\N	\N	0	0	0	0	\N	\N	7	f	f	\N	\N	\N	f	\N	t	\N
lapsed	repeatable	default	running	\N	\N	f	{}	2026-12-26 08:01:32.208983+00	\N	2026-12-26 08:01:32.208983+00	0	0	\N	\N	lapsed	\N	\N	0	f	second	1798272093918576	2026-12-26 08:01:38.860447+00	f	f	f	0	[{"id": "0", "name": "read", "effect": false}]	1	2	\N	\N	0	0	0	0	\N	\N	\N	f	f	\N	\N	\N	f	\N	f	\N
lapsed-effect	effect	default	running	\N	\N	f	{}	2026-12-26 08:01:32.208707+00	\N	2026-12-26 08:01:32.208707+00	0	0	\N	\N	lapsed-effect	\N	\N	0	f	second	1798272093918569	2026-12-26 08:01:38.860447+00	f	f	f	0	[{"id": "0", "name": "pay", "effect": true}]	1	2	\N	\N	0	0	0	0	\N	\N	\N	f	f	\N	\N	\N	f	\N	f	\N
kept-lost	waiter	sealed	ready	\N	\N	f	{}	2026-12-26 08:01:32.210379+00	\N	2026-12-26 08:01:36.591246+00	0	0	\N	\N	kept-lost	\N	\N	0	f	\N	1798272093595817	\N	f	t	f	0	\N	\N	3	\N	\N	0	0	0	0	\N	\N	3	f	t	\N	\N	\N	f	\N	f	\N
cancelled	signal	default	ready	\N	\N	f	{}	2026-12-26 08:01:32.207829+00	\N	2026-12-26 08:01:36.632178+00	0	0	\N	\N	cancelled	\N	\N	0	f	\N	1798272093918554	\N	f	f	f	0	\N	\N	3	\N	\N	1	0	0	0	1	1	3	t	f	\N	\N	1	t	\N	f	\N
woken	message	default	ready	\N	\N	f	{}	2026-12-26 08:01:32.208134+00	\N	2026-12-26 08:01:36.635621+00	0	0	\N	\N	woken	\N	\N	0	f	\N	1798272093918561	\N	f	f	f	0	\N	\N	3	\N	\N	1	0	0	0	\N	\N	3	t	f	\N	\N	1	t	\N	f	\N
b8388553-40aa-547b-881f-0a498aafd4ff	echo	default	ended	completed	\N	f	{}	2026-12-26 08:01:33.891432+00	2026-12-26 08:01:33.953829+00	\N	0	0	\N	\N	children	children	\N	1	f	\N	1798272093948663	\N	f	f	f	0	\N	\N	2	\N	\N	0	0	0	0	\N	\N	\N	f	f	\N	\N	\N	f	\N	f	\N
b2b04be5-efc7-53e4-97bf-6b28d7066636	signal	default	waiting	\N	\N	f	{}	2026-12-26 08:01:33.893818+00	\N	\N	0	0	\N	\N	children	children	\N	1	f	\N	1798272093948672	\N	f	f	f	0	\N	\N	3	\N	\N	0	0	0	0	\N	\N	3	t	f	\N	\N	\N	f	\N	f	\N
member	signal	default	waiting	\N	\N	f	{}	2026-12-26 08:01:33.898666+00	\N	\N	0	0	\N	\N	group	group	all	1	f	\N	1798272093948679	\N	f	f	f	0	\N	\N	3	\N	\N	0	0	0	0	\N	\N	3	t	f	\N	\N	\N	f	\N	f	\N
group	waiter	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.204063+00	\N	\N	0	0	\N	\N	group	\N	\N	0	t	\N	1798272093861441	\N	f	f	f	0	\N	\N	3	\N	\N	0	0	0	0	\N	\N	3	t	f	\N	{member}	\N	f	\N	f	\N
e95244e3-e118-59bc-8aaf-c6738d3b33ff	agent-approval	default	waiting	\N	\N	f	{}	2026-12-26 08:01:33.964375+00	\N	\N	0	0	\N	\N	agent-children	agent-children	\N	1	f	\N	1798272093970238	\N	f	f	f	0	\N	1	6	\N	\N	0	0	0	0	\N	\N	6	f	f	\N	\N	\N	f	\N	t	\N
agent-schedule	agent-schedule	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.20372+00	\N	2026-12-27 08:01:33.968512+00	0	0	\N	\N	agent-schedule	\N	\N	0	f	\N	1798272093861434	\N	f	f	f	0	\N	7	12	\N	\N	0	0	0	0	\N	\N	12	f	t	\N	\N	\N	f	2026-12-27 08:01:33.968512+00	f	\N
agent-signal	agent-signal	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.202819+00	\N	\N	0	0	\N	\N	agent-signal	\N	\N	0	f	\N	1798272093861413	\N	f	f	f	0	\N	4	7	\N	\N	0	0	0	0	\N	\N	7	f	f	\N	\N	\N	f	\N	f	\N
agent-timer	agent-timer	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.2031+00	\N	2026-12-27 08:01:33.958951+00	0	0	\N	\N	agent-timer	\N	\N	0	f	\N	1798272093861420	\N	f	f	f	0	\N	4	7	\N	\N	0	0	0	0	\N	\N	7	f	f	2026-12-27 08:01:33.958951+00	\N	\N	f	\N	f	\N
agent-children	agent-children	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.202536+00	\N	\N	0	0	\N	\N	agent-children	\N	\N	0	t	\N	1798272093861379	\N	f	f	f	0	\N	4	8	\N	\N	0	0	0	0	\N	\N	8	f	f	\N	{e95244e3-e118-59bc-8aaf-c6738d3b33ff}	\N	f	\N	f	\N
agent-chat	agent-chat	default	waiting	\N	\N	f	{}	2026-12-26 08:01:32.203415+00	\N	\N	0	0	\N	\N	agent-chat	\N	\N	0	f	\N	1798272093861427	\N	f	f	f	0	\N	2	7	6	\N	0	0	0	0	\N	\N	7	f	t	\N	\N	\N	f	\N	f	\N
\.
COPY noeta._timer (task_id, name, fire_at, text, set_seq) FROM stdin;
named-timer	alarm	2026-12-27 08:01:33.921342+00	\N	3
agent-schedule	schedule/wakeup	2026-12-27 08:01:33.968512+00	Wake up.	7
\.
