"""The AWS::Deadline::* resource types of CloudFormation, as calls to the stand-in's API."""

import json

from tests.rehearsal.processes import wait_for
from tests.rehearsal.service.state import arn
from tests.rehearsal.shapes import ServiceError, invalid

PREFIX = "AWS::Deadline::"
# A test holds this to the resource schemas.
REPLACING_PROPERTIES = {
    f"{PREFIX}Farm": ["KmsKeyArn"],
    f"{PREFIX}Queue": ["FarmId"],
    f"{PREFIX}Fleet": ["FarmId"],
    f"{PREFIX}QueueEnvironment": ["FarmId", "QueueId"],
    f"{PREFIX}QueueFleetAssociation": ["FarmId", "FleetId", "QueueId"],
    f"{PREFIX}Budget": ["FarmId", "UsageTrackingResource"],
    f"{PREFIX}Monitor": ["IdentityCenterInstanceArn", "IdentityCenterRegion"],
}
# An update leaves out what it doesn't change, so a removed property must be sent as its default.
_DEFAULTS = {
    "Queue": {"defaultBudgetAction": "NONE"},
    "Fleet": {"hostConfiguration": {"scriptBody": ""}},
}


class ResourceTypes:
    def __init__(self, api, roles_anywhere):
        self.api, self._roles_anywhere = api, roles_anywhere
        self._ids = {}

    def respond(self, http):
        event = json.loads(http.body)
        kind = event["type"].removeprefix(PREFIX)
        try:
            if event["type"].startswith(PREFIX):
                physical_id = getattr(self, event["action"])(kind, event["id"], event["properties"])
                attributes = self._attributes(kind, physical_id)
            else:
                change = (event[key] for key in ("type", "action", "id", "properties"))
                physical_id, attributes = self._roles_anywhere.change(*change)
            reply = {"id": physical_id, "attributes": attributes}
        except ServiceError as error:
            reply = {"error": f'Resource handler returned message: "{error} ({error.code})"'}
        return 200, {}, json.dumps(reply).encode()

    def create(self, kind, physical_id, properties):
        request = self._request(kind, properties)
        known = request | self.api.call(f"Create{kind}", request)
        ids = {name: known[name] for name in self._members(f"Get{kind}")}
        has_arn = not kind.startswith(("QueueEnvironment", "QueueFleet"))
        physical_id = arn(ids) if has_arn else "|".join(ids.values())
        self._ids[physical_id] = ids
        return physical_id

    def update(self, kind, physical_id, properties):
        ids = self._ids[physical_id]
        request = _DEFAULTS.get(kind, {}) | self._request(kind, properties) | ids
        if kind == "Budget":
            request["actionsToAdd"] = request["actions"]
            request["actionsToRemove"] = self.api.call("GetBudget", ids)["actions"]
        members = self._members(f"Update{kind}")
        self.api.call(f"Update{kind}", {k: v for k, v in request.items() if k in members})
        return physical_id

    def delete(self, kind, physical_id, properties):
        ids = self._ids[physical_id]
        if kind == "QueueFleetAssociation":
            # Whether CloudFormation cancels running tasks isn't documented, so this waits for them.
            self.api.call(f"Update{kind}", ids | {"status": "STOP_SCHEDULING_AND_COMPLETE_TASKS"})
            wait_for(
                lambda: self.api.call(f"Get{kind}", ids)["status"] == "STOPPED",
                what="the association to stop",
            )
        self.api.call(f"Delete{kind}", ids)

    def _attributes(self, kind, physical_id):
        if physical_id is None:
            return {}
        record = self.api.call(f"Get{kind}", self._ids[physical_id])
        names = [name for name in record if name.lower() in (f"{kind}id".lower(), "url")]
        return {"Arn": physical_id} | {n[0].upper() + n[1:]: record[n] for n in names}

    def _members(self, operation):
        return self.api.model.operation_model(operation).input_shape.members

    def _request(self, kind, properties):
        return _to_api(properties, self.api.model.operation_model(f"Create{kind}").input_shape)


def _to_api(value, shape):
    """A property has its member's name, capitalized, and a parameter's number arrives as text."""
    if shape.type_name == "structure":
        members = {name[0].upper() + name[1:]: name for name in shape.members}
        if unknown := value.keys() - members.keys():
            raise invalid(f"Unsupported properties: {sorted(unknown)}")
        return {members[k]: _to_api(item, shape.members[members[k]]) for k, item in value.items()}
    if shape.type_name == "list":
        return [_to_api(item, shape.member) for item in value]
    if shape.type_name == "map":
        return {tag["Key"]: tag["Value"] for tag in value}
    return {"integer": int, "float": float}.get(shape.type_name, str)(value)
