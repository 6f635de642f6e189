version: 1

rules: [governance_rules.py]

authorization:
  default: deny

policy_tags:
  names:
    pii: projects/shop-dev/locations/us/taxonomies/1/policyTags/1

schedule:
  cron: "0 5 * * *"
  timezone: UTC

# Without a receiver, alerts go to the tick log of the sensor governance_alerts.
# alerts:
#   default: ["${DATA_TEAM_URL}"]

codeowners:
  governance: "@example/data-platform"
  groups:
    platform: "@example/data-platform"
    sales: "@example/sales"
    finance: "@example/finance"
    marketing: "@example/marketing"

# For `gov metadata push`. `make demo-metadata` starts both servers and sets these variables.
metadata:
  postgres: "${SHOP_DATABASE_URL}"
  lake:
    project: shop-dev
    connection: {method: oauth-secrets, token: emulator, api_endpoint: "${BIGQUERY_ENDPOINT}"}
