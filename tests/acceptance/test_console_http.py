"""What the console needs of the HTTP server: its files, and sessions."""

import json
import re

import pytest

from api_support import Api
from server import run
from tls_support import TlsServer, files_of, server_certificate, tls_config

PAGE = {"X-Requested-With": "XMLHttpRequest"}


def fetch(server, where, method="GET", headers=PAGE, auth=None, **options):
    return server.http(where, method, auth, headers=headers, **options)


def sign_in(server, name="guest", password="guest"):
    response = fetch(server, "/api/session", "POST", auth=(name, password))
    assert response.status_code == 204
    return response.cookies.get_dict()


def status(server, cookies, **options):
    return fetch(server, "/api/whoami", cookies=cookies, **options).status_code


def test_files_need_no_login_and_come_under_a_strict_policy(serve):
    server = serve()
    page = fetch(server, "/", headers={"Sec-Fetch-Site": "cross-site"})  # a link in a wiki
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    policy = page.headers["Content-Security-Policy"]
    for part in "default-src 'none'", "frame-ancestors 'none'", "require-trusted-types-for":
        assert part in policy
    assert "unsafe" not in policy
    files = re.findall(r'(?:src|href)="(.*?)"', page.text)
    assert files
    for file in files:
        tag = fetch(server, f"/{file}").headers["ETag"]
        again = fetch(server, f"/{file}", headers={"If-None-Match": f'"other", W/{tag}'})
        assert (again.status_code, again.content) == (304, b"")
        assert fetch(server, f"/{file}", headers={"If-None-Match": '"other"'}).status_code == 200
    for where in "/console/none.js", "/console/app.js%00", "/console/..%2Fhost%2Fadmin.lua":
        assert fetch(server, where).status_code == 404


def test_cookie_counts_only_for_the_consoles_own_requests(serve):
    server = serve()
    cookies = sign_in(server)
    assert status(server, cookies) == 200
    assert status(server, {name: "A" * len(value) for name, value in cookies.items()}) == 401
    assert status(server, cookies, headers={}) == 401
    assert status(server, cookies, headers={**PAGE, "Sec-Fetch-Site": "same-site"}) == 403
    rebound = {"Host": f"rebound.example:{server.http_port}"}
    assert status(server, cookies, headers={**PAGE, **rebound}) == 403
    assert fetch(server, "/api/session", "POST", cookies=cookies).status_code == 401


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_attributes_of_the_cookie(serve, scheme):
    server = serve()
    headers = {"Origin": server.http_url.replace("http", scheme)}
    answer = fetch(server, "/api/session", "POST", headers, auth=("guest", "guest"))
    attributes = set(answer.headers["Set-Cookie"].split("; ")[1:])
    assert attributes - {"Secure"} == {"Max-Age=43200", "HttpOnly", "SameSite=Strict"}
    assert ("Secure" in attributes) == (scheme == "https")


def test_cookie_is_secure_over_tls(serve):
    server = serve(tls_config(), files_of(server_certificate()))
    server.http_url = f"https://127.0.0.1:{TlsServer(server).https_port}"
    trust = server.folder / "ca.pem"
    answer = fetch(server, "/api/session", "POST", auth=("guest", "guest"), verify=str(trust))
    assert answer.headers["Set-Cookie"].endswith("; Secure")


def test_no_session_without_the_password_and_a_tag(serve):
    server = serve()
    Api.of(server).put("/users/app", {"password": "secret", "tags": ""})
    for login in ("guest", "wrong"), ("app", "secret"):
        answer = fetch(server, "/api/session", "POST", auth=login)
        assert answer.status_code == 401 and "Set-Cookie" not in answer.headers


@pytest.mark.parametrize("ending", ["sign-out", "new password", "no tag", "deletion"])
def test_what_ends_a_session(serve, ending):
    server = serve()
    api, user = Api.of(server), {"password": "secret", "tags": "management"}
    api.put("/users/hoa", user)
    cookies, bystander = sign_in(server, "hoa", "secret"), sign_in(server)
    stored = api.get("/users/hoa")
    api.put("/users/hoa", stored)
    assert status(server, cookies) == 200
    if ending == "sign-out":
        fetch(server, "/api/session", "DELETE", cookies=cookies)
    elif ending == "new password":
        api.put("/users/hoa", {**user, "password": "another"})
    elif ending == "no tag":
        api.put("/users/hoa", {**stored, "tags": ""})
    else:
        api.delete("/users/hoa")
        api.put("/users/hoa", stored)
    assert (status(server, cookies), status(server, bystander)) == (401, 200)


def test_a_user_pushes_out_only_their_own_oldest_sessions(serve):
    server = serve()
    Api.of(server).put("/users/hoa", {"password": "secret", "tags": "management"})
    bystander = sign_in(server)
    sessions = [sign_in(server, "hoa", "secret") for _ in range(33)]
    assert [status(server, one) for one in (bystander, *sessions[:2])] == [200, 401, 200]


def test_control_socket_has_rights_but_no_session(serve):
    curl = "curl", "-s", "--unix-socket", serve().data_dir / "moonhare.sock"
    assert json.loads(run(*curl, "http://localhost/api/session").stdout)["administrator"]
    answer = run(*curl, "-iX", "POST", "http://localhost/api/session").stdout
    assert " 204 " in answer and "Set-Cookie" not in answer
