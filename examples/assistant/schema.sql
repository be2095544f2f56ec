-- The application's own tables, beside noeta-pg's in the same database. A company is a tenant.
create schema if not exists assistant;

create table if not exists assistant.companies (
  name text primary key,
  timezone text not null,
  daily_tokens int not null
);

create table if not exists assistant.users (
  name text primary key,
  company text not null references assistant.companies,
  salt bytea not null,
  password_hash bytea not null
);

create table if not exists assistant.sessions (
  token_hash bytea primary key,
  user_name text not null references assistant.users,
  expires_at timestamptz not null default now() + interval '7 days'
);

create table if not exists assistant.expenses (
  key uuid primary key,
  company text not null references assistant.companies,
  user_name text not null references assistant.users,
  purpose text not null,
  dollars numeric(10, 2) not null,
  filed_at timestamptz not null default now()
);
