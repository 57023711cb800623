"""An org that has been run by hand and by Terraform for years, from a seed."""

import random

HOSTILE = '<img src=x onerror="window.hacked=1"></script><!--\x1b[31m\u202e'
AWKWARD_NAMES = (
    *("no", "2024", "010", "null", "~", "*", "a: b", "# x", "it's", 'say "hi"', "[x], {y}", "=1+1", "- z"),
    *(" padded ", "line\nbreak", "no\xa0break", "\x85\u2028\ufeff", "okta_group://x", "営業 🐕", HOSTILE),
)
CLUSTER_ROLES = ("cluster-member", "cluster-owner", "nodes-view")


def person(world, name, *groups, status="ACTIVE", cached=(), roles=(), **user):
    """Someone in Okta who has logged in to Rancher. `roles` are (role, cluster). Returns the user's name."""
    login = name if "@" in name else f"{name}@example.com"
    world.okta.add_user(login, status=status, groups=groups)
    principal = f"okta_user://{login}"
    name = world.rancher.add_user(principal, groups=[f"okta_group://{group}" for group in cached], **user)
    for role, cluster in roles:
        world.rancher.add_binding(role, cluster=cluster, user=name)
    return name


def furnish(world, seed=0, people=60, groups=8):
    """Untidy, but with nothing that Heeler would change: no enabled leaver, and no stale group."""
    dice, okta, rancher = random.Random(seed), world.okta, world.rancher
    places = _places(rancher, dice)
    names = [*AWKWARD_NAMES, "Ops", "ops", *(f"team-{number}" for number in range(groups))]
    ids = {okta.add_group(name): name for name in names}
    ids[okta.add_group("team-0", type="APP_GROUP")] = "team-0"
    every, members, users = list(ids), {group: [] for group in ids}, []
    for number in range(people):
        login = dice.choice(["p{}@example.com"] * 6 + ["P{}@Example.com", "o'{}@example.com", "a,{}@x.com"])
        login, theirs = login.format(number), dice.sample(every, 2)
        status = dice.choice(["ACTIVE"] * 12 + ["LOCKED_OUT", "STAGED", "SUSPENDED", "DEPROVISIONED"])
        okta.add_user(login, status=status, groups=theirs)
        principal = f"okta_user://{login}"
        user = rancher.add_user(
            principal,
            groups=[f"okta_group://{ids[group]}" for group in theirs],
            logged_in=dice.random() < 0.8,
            enabled=status not in ("SUSPENDED", "DEPROVISIONED"),
        )
        users.append({"user": user} | dice.choice([{}, {"principal": principal}]))
        for group in theirs:
            members[group].append(users[-1])
    for group, subjects in members.items():
        place, style = dice.choice(places), dice.random()
        if style < 0.3:
            rancher.add_binding(**place, group=f"okta_group://{ids[group]}")
        for subject in subjects if style > 0.5 else subjects[1:] if style > 0.4 else ():
            rancher.add_binding(**place, **subject)
    for subject in dice.sample(users, people // 5):
        rancher.add_binding(**dice.choice(places), **subject)
    _oddities(rancher, dice, places)
    okta.add_user_type("customer", {"tenantId": {}, "no": {"type": "boolean"}})


def _places(rancher, dice):
    names = ("twin", "twin", "Twin", "no", "eu-*", " spaced", HOSTILE)
    clusters = ["prod", "staging", "local", *map(rancher.add_cluster, names)]
    custom = [rancher.add_role_template(name, "cluster") for name in ("Auditor", "Auditor", "1.10")]
    places = [{"role": "admin"}, {"role": "clusters-create"}]
    for cluster in clusters:
        places += [{"role": role, "cluster": cluster} for role in dice.sample([*CLUSTER_ROLES, *custom], 2)]
        for name in dice.sample(["web", "web", "010", "yes"], 2):
            project = rancher.add_project(cluster, name, old_style=dice.random() < 0.5)
            places.append({"role": "project-member", "cluster": cluster, "project": project})
    return places


def _oddities(rancher, dice, places):
    on_clusters = [place for place in places if "cluster" in place]
    subjects = (
        {"principal": "okta_user://deleted@example.com"},
        {"principal": "okta_user://ADMIN@example.com"},
        {"principal": "openldap_user://uid=bot,ou=People,o=acme"},
        {"principal": "unheardof_user://x"},
        {"user": rancher.add_local_user("ci")},
        {"user": "u-gone"},
        {"group": "okta_user://p1@example.com"},
        {"group": "okta_group://disbanded"},
        {"group": "openldap_group://cn=ops,o=acme"},
        {},
    )
    for subject in subjects:
        rancher.add_binding(**dice.choice(on_clusters), **subject)
    rancher.add_binding("rt-deleted", cluster="prod", user=rancher.add_local_user("old"))
