"""Creates the tables, two companies and their users. It is safe to run again."""

from pathlib import Path

import accounts
import db

from noeta_pg import Client


def add_company(client: Client, name: str, timezone: str, daily_tokens: int) -> None:
    db.query("insert into assistant.companies values (%s, %s, %s) on conflict do nothing", name, timezone, daily_tokens)
    prompt = "Write a digest of the last day's expenses, in a few plain lines."
    client.for_tenant(name).schedule("digest", "digest", "0 8 * * *", timezone, prompt)


if __name__ == "__main__":
    db.query(Path(__file__).with_name("schema.sql").read_text())
    with Client() as client:
        add_company(client, "Acme", "America/New_York", daily_tokens=1_000_000)
        add_company(client, "Globex", "Europe/Paris", daily_tokens=300)
    for name, company in {"ann": "Acme", "amy": "Acme", "bob": "Globex"}.items():
        accounts.add_user(name, company, password="demo")
