"""Generated orgs, and the configs for them."""

import gc
import json
from dataclasses import dataclass, field


@dataclass
class Org:
    """Each person is in one team, and each team has a role on each cluster."""

    rig: object
    people: int
    roles_each: int = 10
    teams: int = 10
    clusters: list = field(default_factory=list)
    groups: list = field(default_factory=list)
    okta_ids: list = field(default_factory=list)
    users: list = field(default_factory=list)

    def __post_init__(self):
        rig = self.rig
        self.clusters = [rig.rancher.add_cluster(f"edge-{number}") for number in range(self.roles_each)]
        self.groups = [rig.okta.add_group(f"team-{number}") for number in range(self.teams)]
        for number in range(self.people):
            self.hire(number)
            cached = ["okta_group://Everyone", f"okta_group://team-{number % self.teams}"]
            self.users.append(rig.rancher.add_user(f"okta_user://{login(number)}", groups=cached))
        gc.freeze()  # so that the simulator never stops to look through it all

    def hire(self, number):
        self.okta_ids.append(self.rig.okta.add_user(login(number), groups=[self.groups[number % self.teams]]))

    def config(self, mode="enforce", more=""):
        grants = "".join(
            f'    - {{groups: [team-{number}], cluster: "edge-*", role: cluster-member}}\n'
            for number in range(self.teams)
        )
        return f"mode: {mode}\nrancher:\n  access:\n{grants}{more}"

    def bind_as_heeler_would(self):
        for user, okta_id in zip(self.users, self.okta_ids, strict=False):
            labels = {"heeler/instance": "default", "heeler/okta-id": okta_id}
            marks = {"labels": labels, "annotations": {"heeler/key": f"person/{okta_id}"}}
            for cluster in self.clusters:
                self.rig.rancher.add_binding("cluster-member", cluster=cluster, user=user, **marks)
        gc.freeze()

    def check(self):
        """Whoever made them, every Rancher user has exactly its roles."""
        for user in self.users:
            bound = [b["clusterName"] for b in self.rig.rancher.bindings(user=user) if "clusterName" in b]
            assert sorted(bound) == sorted(self.clusters), f"{user} has {bound}"


def login(number):
    return f"person{number}@example.com"


def sign_on_policies(rig, policies, rules):
    """The `okta` section for that many sign-on policies, each with rules for different groups."""
    groups = [f"policy-group-{number}" for number in range(rules)]
    for group in groups:
        rig.okta.add_group(group)
    method = {"type": "ASSURANCE", "factorMode": "2FA", "reauthenticateIn": "PT8H"}
    actions = {"appSignOn": {"access": "ALLOW", "verificationMethod": method}}
    declared = [
        {
            "name": f"Policy {number}",
            "kind": "app_sign_on",
            "rules": [
                {"name": f"Rule for {group}", "groups": [group], "actions": actions} for group in groups
            ],
        }
        for number in range(policies)
    ]
    return f"okta:\n  policies: {json.dumps(declared)}\n"
