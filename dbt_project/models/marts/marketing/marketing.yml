models:
  - name: dim_customers
    description: One row for each customer.
    config:
      group: marketing
    columns:
      - name: user_id
        description: The account's number.
        data_tests: [unique, not_null]
      - name: name
        description: The name shown on the profile.
        policy_tags: [projects/shop-dev/locations/us/taxonomies/1/policyTags/1]
      - name: contact
        description: The e-mail address, under another name.
        policy_tags: [projects/shop-dev/locations/us/taxonomies/1/policyTags/1]
      - name: is_organisation
        description: Whether the address ends in .org.
        config:
          meta: {declassified: One bit of the domain identifies nobody.}
  - name: campaign_reach
    description: How many customers can be written to, by country.
    config:
      group: marketing
  - name: campaign_plan
    description: The budget for each country.
    config:
      group: marketing
  - name: daily_activity
    description: Visits and checkouts by day.
    config:
      group: marketing

exposures:
  - name: marketing_dashboard
    type: dashboard
    owner: {name: Marketing, email: marketing@shop.example}
    depends_on: [ref('campaign_plan'), ref('daily_activity')]
    config:
      meta: {publish: together}
