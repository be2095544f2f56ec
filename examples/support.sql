-- The shop's tables that support.py uses, and three orders to try it on.
create table orders (
  id bigint primary key,
  email text not null,
  item text not null,
  total numeric(12, 2) not null,
  status text not null,
  placed_at timestamptz not null default now()
);
create index on orders (lower(email));

-- The shop's payment job pays out each row.
create table refunds (
  id bigint generated always as identity primary key,
  key uuid not null unique,
  order_id bigint not null references orders,
  amount numeric(12, 2) not null check (amount > 0),
  reason text not null,
  ticket text not null
);
create index on refunds (order_id);

insert into orders (id, email, item, total, status) values
(1, 'one@example.com', 'a kettle', 120, 'delivered'),
(2, 'one@example.com', 'a mug', 12.50, 'shipped'),
(3, 'two@example.com', 'a teapot', 45, 'delivered');
