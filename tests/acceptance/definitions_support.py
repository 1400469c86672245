"""Builds the objects of a definitions document, and imports and exports one."""

import json

from lua_scripts import RANGE

RANGE_FILES = {"range.lua": RANGE}


def call(server, method, where, body=None, **options):
    return server.http(f"/api{where}", method, json=body, **options)


def load(server, document, where=""):
    """Imports, and returns the remarks."""
    response = call(server, "POST", f"/definitions{where}?report=true", document)
    assert response.status_code == 200, response.text
    return response.json()["ignored"]


def refusal(server, document=None, **options):
    response = call(server, "POST", "/definitions", document, **options)
    assert response.status_code == 400, response.text
    return response.json()["reason"]


def export(server):
    whole = call(server, "GET", "/definitions").json()
    return {
        key: sorted(value, key=json.dumps) if isinstance(value, list) else value
        for key, value in whole.items()
    }


def names(server, section):
    return sorted(item["name"] for item in export(server)[section])


def queue(name, vhost="/", **rest):
    return {"name": name, "vhost": vhost, **rest}


def exchange(name, kind, vhost="/", **rest):
    return {"name": name, "vhost": vhost, "type": kind, **rest}


def binding(source, destination, key="", vhost="/", to="queue"):
    ends = {"source": source, "destination": destination, "destination_type": to}
    return {"vhost": vhost, **ends, "routing_key": key, "arguments": {}}


def policy(name, definition, vhost="/"):
    return {"vhost": vhost, "name": name, "pattern": "^q", "definition": definition}


def parameter(component, name, value, vhost="/"):
    return {"vhost": vhost, "component": component, "name": name, "value": value}


def permission(user, vhost="/", read=".*"):
    return {"user": user, "vhost": vhost, "configure": ".*", "write": ".*", "read": read}


def queue_limit(count):
    return parameter("vhost-limits", "limits", {"max-queues": count})


def many_bindings(count, source="amq.direct"):
    bindings = [binding(source, "q", f"{number}-{number}") for number in range(count)]
    return {"queues": [queue("q")], "bindings": bindings}
