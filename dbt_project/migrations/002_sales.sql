create table raw.products (
    id bigint primary key,
    name text not null,
    department text not null,
    price bigint not null
);

comment on table raw.products is 'The catalogue.';
comment on column raw.products.name is '%kw_meta_v1%{"mask_policy": "none"}';
comment on column raw.products.department is '%kw_meta_v1%{"mask_policy": "none"}';

create table raw.orders (
    id bigint primary key,
    user_id bigint not null references raw.users,
    status text not null,
    ordered_on date not null
);

comment on table raw.orders is 'One row for each order.';
comment on column raw.orders.status is '%kw_meta_v1%{"mask_policy": "none"}';

create table raw.order_items (
    id bigint primary key,
    order_id bigint not null references raw.orders,
    product_id bigint not null references raw.products,
    quantity bigint not null
);

comment on table raw.order_items is 'One row for each product in an order.';
