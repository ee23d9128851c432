create table revenue (country text, minute timestamptz, orders int, total numeric(12, 2), primary key (country, minute));
