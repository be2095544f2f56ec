-- A level, like those in levels.sql. No migration may drop it.
create function noeta._as_eraser() returns void language sql as '';
