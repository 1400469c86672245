"""Definitions files from real projects import completely."""

import json

import pytest

from api_support import ADMIN, User, Vhost, assert_has, has, path, unique
from server import ROOT

# Other people's files, which are no part of this repository. Each password in them is "secret".
FOLDER = ROOT.parent / "shared" / "acceptance" / "definitions"
FILES = sorted(FOLDER.glob("*.json"))
SECTIONS = {"vhosts", "users", "permissions", "queues", "exchanges", "bindings", "policies"}

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason=f"needs {FOLDER}")


def load_with_prefix(file, prefix):
    """Prefixes all vhost and user names, so that the import overwrites nothing."""
    document = json.loads(file.read_text(encoding="utf-8"))
    for section, items in document.items():
        for item in items if isinstance(items, list) else []:
            assert section in SECTIONS, f"{section} would be imported but not checked"
            for key in (
                ["name"] if section in ("vhosts", "users") else item.keys() & {"vhost", "user"}
            ):
                item[key] = prefix + item[key]
    return document


def fields(item, *keys):
    """The given fields that the file states, but for empty arguments: a broker may add to those."""
    return {key: item[key] for key in keys if key in item and item[key] != {}}


@pytest.mark.parametrize("file", FILES, ids=[file.stem for file in FILES])
def test_every_object_exists_after_import(api, discard, connect, file):
    prefix = unique("import") + "-"
    document = load_with_prefix(file, prefix)
    if not document.get("vhosts"):  # such a file counts on "/" being there
        api.put(discard(path("vhosts", prefix + "/")))
    for section in ("vhosts", "users"):
        for item in document.get(section, []):
            discard(path(section, item["name"]))

    api.expect([204], "POST", "/definitions", document)

    for item in document.get("vhosts", []):
        api.put(
            path("permissions", item["name"], ADMIN.name),
            {"configure": ".*", "write": ".*", "read": ".*"},
        )
    for item in document["users"]:
        tags = (
            item["tags"]
            if isinstance(item["tags"], list)
            else [tag for tag in item["tags"].split(",") if tag]
        )
        assert api.get(path("users", item["name"]))["tags"] == tags
    for item in document["permissions"]:
        assert api.get(path("permissions", item["vhost"], item["user"])) == item
        assert connect(Vhost(api, item["vhost"]), User(item["user"], "secret")).is_open
    for item in document.get("policies", []):
        assert api.get(path("policies", item["vhost"], item["name"])) == item
    for item in document["queues"]:
        expected = fields(item, "durable", "auto_delete", "arguments")
        assert_has(api.get(path("queues", item["vhost"], item["name"])), expected)
    for item in document["exchanges"]:
        expected = fields(item, "type", "durable", "auto_delete", "internal", "arguments")
        assert_has(api.get(path("exchanges", item["vhost"], item["name"])), expected)
    bindings = api.get("/bindings")
    for item in document["bindings"]:
        expected = fields(
            item, "vhost", "source", "destination", "destination_type", "routing_key", "arguments"
        )
        assert any(has(binding, expected) for binding in bindings), item
