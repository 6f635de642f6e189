create table raw.events (
    id bigint primary key,
    user_id bigint references raw.users,
    kind text not null,
    happened_on date not null
);

comment on table raw.events is 'What visitors did on the site.';
comment on column raw.events.kind is '%kw_meta_v1%{"mask_policy": "none"}';
