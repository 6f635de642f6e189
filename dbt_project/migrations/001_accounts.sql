-- The shop application's own migrations. They would usually be in another repository.
create schema raw;

create table raw.users (
    id bigint primary key,
    name text not null,
    email text not null,
    phone varchar(20),
    country char(2)
);

comment on table raw.users is 'One row for each account.';
comment on column raw.users.name is 'The name shown on the profile.
%kw_meta_v1%{"mask_policy": "pii"}';
comment on column raw.users.email is 'Where receipts are sent.
%kw_meta_v1%{"mask_policy": "pii"}';
comment on column raw.users.phone is 'The number for delivery questions.
%kw_meta_v1%{"mask_policy": "pii"}';
comment on column raw.users.country is '%kw_meta_v1%{"mask_policy": "none"}';
