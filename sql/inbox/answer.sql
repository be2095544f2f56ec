create function noeta.answer(
  task_id text, request_id text, decision text default null, always boolean default false, data jsonb default null,
  on_behalf_of text default null
) returns bigint
language plpgsql as $$
begin
  return noeta._send(
    task_id,
    jsonb_build_object(
      'type', 'Answer', 'request_id', request_id, 'decision', decision, 'always', always, 'data', data,
      'on_behalf_of', on_behalf_of
    ),
    null, true, false
  );
end
$$;

comment on function noeta.answer is
'Answers an open request, and returns the answer''s inbox seq. The first answer wins: a later one changes nothing, and
returns the first one''s seq.

- An approval takes `decision`, `allow` or `deny`, and optionally `always`, and a reason as `data`. To edit a tool''s
  call, allow it with the `data` `{"arguments": {...}}`.
- A question takes `data`: `{"answers": {"<id>": {"selected": ["<label>"], "other": "<text>"}}}`, with every question
  answered. A plain JSON string answers a single question, and selects the option that has that label, if one does.
  The item''s `answers` field holds the full form either way. A single question whose detail has `"free": true` also
  takes any other JSON but null.

The item records the database role as its `sender`. An application that answers for its users names them in
`on_behalf_of`, which is recorded as given.

A request that is unknown, withdrawn or past its deadline raises `NT006`, and an answer that does not fit raises
`22023`. Neither uses up the request.';
