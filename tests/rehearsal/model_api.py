"""Serves an AWS API from botocore's model of it: routing, IAM, validation, paging and errors."""

import json
import re
import threading
import traceback
from collections import Counter, defaultdict, deque
from urllib.parse import parse_qsl, unquote, urlsplit

import botocore.session
from botocore import xform_name
from botocore.exceptions import DataNotFoundError

from tests.rehearsal.shapes import ServiceError, invalid, problems, project

DROP = "drop the connection"


class ModelApi:
    """An operation `GetJob` is served by the method `get_job(request)` of one of `handlers`.

    A listing returns all its items, and is paged here.
    """

    def __init__(self, service, handlers, *, authorize, lock=None):
        session = botocore.session.get_session()
        self.model = session.get_service_model(service)
        try:
            self._paginators = session.get_paginator_model(service)._paginator_config
        except DataNotFoundError:
            self._paginators = {}
        self._authorize = authorize
        self._lock = lock or threading.RLock()
        self._handlers = {
            name: getattr(handler, xform_name(name))
            for name in self.model.operation_names
            for handler in handlers
            if hasattr(handler, xform_name(name))
        }
        self._routes = [
            (operation, re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", uri)))
            for operation in map(self.model.operation_model, self.model.operation_names)
            for uri in [operation.http["requestUri"]]
        ]
        self._replies_by_token = {}
        self._faults = defaultdict(deque)
        self.page_size = 100
        self.calls = Counter()
        self.crashes = []

    def fail_next(self, operation, *faults):
        """Each fault is an error code, or DROP."""
        self._faults[operation].extend(faults)

    def call(self, name, request):
        operation = self.model.operation_model(name)
        if found := list(problems(request, operation.input_shape)):
            raise invalid("; ".join(found))
        if name not in self._handlers:
            raise invalid(f"The rehearsal doesn't implement {name}.")
        with self._lock:
            token = (name, request.get("clientToken"))
            if token in self._replies_by_token:
                return self._replies_by_token[token]
            reply = self._page(name, request, self._handlers[name](request) or {})
            reply = project(reply, operation.output_shape)
            if token[1]:
                self._replies_by_token[token] = reply
        if found := list(problems(reply, operation.output_shape, "reply")):
            raise AssertionError(f"The stand-in's {name} breaks the model: {found}")
        return reply

    def respond(self, http):
        try:
            operation, request = self._parse(http)
            self.calls[operation.name] += 1
            if faults := self._faults[operation.name]:
                if (fault := faults.popleft()) == DROP:
                    return None
                raise ServiceError(fault, "A fault that the test asked for.")
            key = re.search(r"Credential=(\w+)/", http.headers.get("Authorization", ""))
            if not key:
                raise ServiceError("MissingAuthenticationToken", "Unsigned.", status=403)
            self._authorize(key[1], operation.name, request)
            status, headers = operation.http.get("responseCode", 200), {}
            body = self.call(operation.name, request)
        except ServiceError as error:
            shape = self.model.shape_for_error_code(error.code)
            modelled = shape.metadata.get("error", {}).get("httpStatusCode") if shape else None
            status, headers = error.status or modelled or 400, {"x-amzn-ErrorType": error.code}
            body = {"__type": error.code, "message": str(error), **error.fields}
        except Exception:
            self.crashes.append(traceback.format_exc())
            status, headers, body = 500, {}, {"message": self.crashes[-1]}
        return status, headers | {"Content-Type": "application/json"}, json.dumps(body).encode()

    def _parse(self, http):
        request = json.loads(http.body or "{}")
        if target := http.headers.get("X-Amz-Target"):
            return self.model.operation_model(target.rpartition(".")[2]), request
        url = urlsplit(http.target)
        for operation, route in self._routes:
            if operation.http["method"] == http.method and (match := route.fullmatch(url.path)):
                break
        else:
            raise ServiceError("UnknownOperationException", f"No {http.target}", status=404)
        places = {
            "uri": {name: unquote(text) for name, text in match.groupdict().items()},
            "querystring": dict(parse_qsl(url.query)),
            "header": http.headers,
        }
        for name, member in operation.input_shape.members.items():
            place = places.get(member.serialization.get("location"), {})
            if (text := place.get(member.serialization.get("name", name))) is not None:
                request[name] = int(text) if member.type_name == "integer" else text
        return operation, request

    def _page(self, name, request, reply):
        if not (paging := self._paginators.get(name)):
            return reply
        items = reply[paging["result_key"]]
        token = request.get(paging["input_token"], "from-0")
        if not re.fullmatch(r"from-\d+", token):
            raise invalid("The next token is not valid.")
        start = int(token.removeprefix("from-"))
        end = start + min(request.get(paging.get("limit_key"), self.page_size), self.page_size)
        return reply | {
            paging["result_key"]: items[start:end],
            paging["output_token"]: f"from-{end}" if end < len(items) else None,
        }
