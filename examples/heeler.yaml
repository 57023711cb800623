# Gives the Okta group `engineering` its Rancher roles. `heeler plan` shows what would change.
mode: observe                       # `enforce` lets Heeler write

rancher:
  principal: "okta_user://{login}"
  access:
    - groups: [engineering]
      cluster: staging
      role: cluster-member
    - groups: [engineering]
      cluster: prod
      project: payments
      role: read-only
