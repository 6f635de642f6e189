sources:
  - name: raw
    description: The shop's application tables, as they are loaded.
    config:
      loaded_at_field: loaded_at
      freshness:
        warn_after: {count: 36, period: hour}
        error_after: {count: 3, period: day}
    tables:
      - name: users
        description: One row for each account.
        columns:
          - name: id
            data_type: bigint
          - name: name
            description: The name shown on the profile.
            policy_tags: [projects/shop-dev/locations/us/taxonomies/1/policyTags/1]
          - name: email
            description: Where receipts are sent.
            policy_tags: [projects/shop-dev/locations/us/taxonomies/1/policyTags/1]
          - name: phone
            description: The number for delivery questions.
            policy_tags: [projects/shop-dev/locations/us/taxonomies/1/policyTags/1]
          - name: country
      - name: products
        description: The catalogue.
      - name: orders
        description: One row for each order.
      - name: order_items
        description: One row for each product in an order.
      - name: events
        description: What visitors did on the site.
