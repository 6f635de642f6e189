version: 1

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
