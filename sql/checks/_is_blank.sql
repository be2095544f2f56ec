-- Whether a message has only white space, as Unicode has it. Providers refuse one, so it joins no conversation.
create function noeta._is_blank(value text) returns boolean
language sql immutable as $$
  select value !~ e'[^\t-\r\\u001c-\\u0020\\u0085\\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000]'
$$;
