"""IAM Identity Center: its instances, and the users and groups of their identity stores."""

import uuid

from tests.rehearsal.shapes import ServiceError, invalid

_ATTRIBUTES = {"User": ("userName", "emails.value"), "Group": ("displayName",)}


class Directory:
    def __init__(self):
        self.instances = []
        self._ids = {}

    def enable(self):
        number = len(self.instances)
        instance = {
            "InstanceArn": f"arn:aws:sso:::instance/ssoins-{number:016}",
            "IdentityStoreId": f"d-{number:010}",
        }
        self.instances.append(instance)
        return instance

    def add(self, instance, kind, *names):
        """`names` are a user's name and email address, or a group's name."""
        principal_id = str(uuid.uuid4())
        for attribute, name in zip(_ATTRIBUTES[kind], names, strict=False):
            self._ids[instance["IdentityStoreId"], attribute, name] = principal_id
        return principal_id

    def list_instances(self, request):
        return {"Instances": self.instances}

    def get_user_id(self, request):
        return self._find("User", request)

    def get_group_id(self, request):
        return self._find("Group", request)

    def _find(self, kind, request):
        unique = request["AlternateIdentifier"]["UniqueAttribute"]
        if unique["AttributePath"] not in _ATTRIBUTES[kind]:
            raise invalid(f"A {kind} can't be found by {unique['AttributePath']}.")
        store = request["IdentityStoreId"]
        found = self._ids.get((store, unique["AttributePath"], unique["AttributeValue"]))
        if found is None:
            raise ServiceError("ResourceNotFoundException", f"{kind.upper()} not found.")
        arn = f"arn:aws:identitystore:::{kind.lower()}/{found}"
        return {"IdentityStoreId": store, f"{kind}Id": found, f"{kind}Arn": arn}
