"""The people and admins of a fault run. Each act is one event or more, made through the real APIs."""

from contextlib import suppress

from heeler_sandbox.rancher.errors import ApiError
from heeler_sandbox.rancher.tokens import resource_of
from tests.support.access import Company
from tests.support.fault_run_oracle import BOT, DECLARED, GONE, GROUPS, MFA, RULE, SIGN_ON, SUSPENDED
from tests.support.policies import allow


class People:
    def __init__(self, world, oracle, audit, random):
        self._world, self._oracle, self._audit, self._random = world, oracle, audit, random
        self._company, self._okta = Company(world), world.okta_admin
        self._with_foreign = set()

    async def seed(self, count):
        world, company = self._world, self._company
        for name in (*GROUPS, "staff"):
            company.group(name)
        for number in range(count):
            [name] = company.hire_many(1, *self._random.sample(GROUPS, 2), prefix=f"p{number}-")
            self._oracle.people[f"{name}@example.com"] = company.ids[name]
            if number % 5 == 0:  # by hand, or by another Heeler
                labels = {"heeler/instance": "other"} if number % 2 else None
                user, role = company.user_name(name), "projects-view"
                world.rancher.add_binding(
                    role, cluster="prod", user=user, name=f"foreign-{name}", labels=labels
                )
                self._with_foreign.add(f"{name}@example.com")
        world.okta.add_user("outsider@example.com", {"division": "Elsewhere"})
        outsider = world.rancher.add_local_user("outsider")
        world.rancher.add_binding("cluster-member", cluster="staging", user=outsider, name="foreign-local")
        policy = await self._okta("POST", "/policies", {"name": "Foreign", "type": "ACCESS_POLICY"})
        await self._add_rule(policy["id"], "Theirs")

    async def act(self):
        acts = {
            self._move: 45,
            self._sign_in: 12,
            self._edit_profile: 12,
            self._change_status: 10,
            self._delete_binding: 8,
            self._hire: 1,
            self._tamper_with_rule: 5,
            self._tamper_with_enrollment: 3,
            self._tamper_with_bot: 3,
        }
        login = self._random.choice(list(self._oracle.people))
        self._audit.remember(login)
        [act] = self._random.choices(list(acts), list(acts.values()))
        return await act(login, self._oracle.standing(login)) is not False

    # Each returns False if it was not possible.

    async def _move(self, login, standing):
        if standing.status == GONE:
            return False
        group = self._random.choice(GROUPS)
        path = f"/groups/{self._company.group(group)}/users/{self._oracle.people[login]}"
        return await self._okta("DELETE" if group in standing.groups else "PUT", path)

    async def _sign_in(self, login, standing):
        return bool(await self._world.sandbox.login(login))

    async def _edit_profile(self, login, standing):
        login = DECLARED if standing.status == GONE else login
        return await self._okta(
            "POST", f"/users/{login}", {"profile": {"division": f"{self._random.random()}"}}
        )

    async def _change_status(self, login, standing):
        if standing.status == GONE and login in self._with_foreign:
            return False  # Heeler holds such a rehire for a person to judge
        choices = {
            GONE: ["activate"],
            SUSPENDED: ["unsuspend"],
            "ACTIVE": ["suspend", "deactivate", "", "", ""],
        }
        if not (action := self._random.choice(choices.get(standing.status, [""]))):
            return False
        return await self._okta(
            "POST", f"/users/{self._oracle.people[login]}/lifecycle/{action}?sendEmail=false"
        )

    async def _hire(self, *_):
        login = f"p{len(self._oracle.people)}-new@example.com"
        profile = {"login": login, "email": login, "firstName": "New", "lastName": "Hire"}
        body = {"profile": profile, "groupIds": [self._company.group(self._random.choice(GROUPS))]}
        self._oracle.people[login] = (await self._okta("POST", "/users", body))["id"]

    async def _delete_binding(self, login, standing):
        return await self._delete_one_of(self._world.rancher.user(f"okta_user://{login}"))

    async def _delete_one_of(self, user):
        if user and (bindings := self._oracle.ours(user)):
            with suppress(ApiError):  # Heeler was quicker
                return await self._company.delete_binding(self._random.choice(bindings))
        return False

    async def _tamper_with_bot(self, *_):
        rancher = self._world.rancher
        bot = next(user for user in rancher.objects("users") if user.get("username") == BOT)
        if self._random.random() < 0.7 or not (tokens := rancher.tokens_of(bot["metadata"]["name"])):
            return await self._delete_one_of(bot)
        token = self._random.choice(tokens)
        rancher.world.store.remove(resource_of(token), token)
        return True

    async def _tamper_with_rule(self, *_):
        policy = self._oracle.policy(SIGN_ON)
        rules = {rule["name"]: rule for rule in policy.rules.values()}
        how = self._random.choice(["weaken", "deactivate", "delete", "add"])
        name = "Rogue" if how == "add" else RULE
        if name not in rules:
            return await self._add_rule(policy.id, name) if how == "add" else False
        path = f"/policies/{policy.id}/rules/{rules[name]['id']}"
        if how == "weaken":
            return await self._okta("PUT", path, await self._okta("GET", path) | {"actions": allow("1FA")})
        if how == "deactivate":
            return await self._okta("POST", f"{path}/lifecycle/deactivate")
        return await self._okta("DELETE", path)

    async def _add_rule(self, policy, name):
        body = {"name": name, "type": "ACCESS_POLICY", "actions": allow("1FA"), "priority": 0}
        return await self._okta("POST", f"/policies/{policy}/rules", body)

    async def _tamper_with_enrollment(self, *_):
        path = f"/policies/{self._oracle.policy(MFA).id}"
        policy = await self._okta("GET", path)
        for authenticator in policy["settings"]["authenticators"]:
            if authenticator["key"] == "okta_verify":
                authenticator["enroll"]["self"] = "OPTIONAL"
        return await self._okta("PUT", path, policy)
