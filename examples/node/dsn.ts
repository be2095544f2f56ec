/** node-postgres takes only a URL, and `noeta-pg embedded dsn` prints libpq's other form: `host=... dbname=...`. */
export function asUrl(dsn: string | undefined): string {
  if (!dsn) throw new Error("set NOETA_DSN to the database's connection string");
  if (/^postgres(ql)?:\/\//.test(dsn)) return dsn;
  const pairs = [...dsn.matchAll(/(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|\S)*))/g)];
  if (pairs.length === 0) throw new Error("NOETA_DSN is neither a postgresql:// URL nor a list of key=value");
  const { dbname = "", ...rest } = Object.fromEntries(
    pairs.map(([, key, quoted, bare]) => [key, (quoted ?? bare).replace(/\\(.)/g, "$1")]),
  );
  return `postgresql:///${encodeURI(dbname)}?${new URLSearchParams(rest)}`;
}
