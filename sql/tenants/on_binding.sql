-- A trigger, since restoring an extension makes the views anew, and only copies the bindings in.
create trigger _raise_barriers after insert on noeta._binding
for each statement execute function noeta._on_binding();
