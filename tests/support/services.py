"""Stand-ins on loopback for a company's token issuer and its Schema Registry."""

import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa


class JsonService:
    """Set `outage` to a status and a body, or to "hang up", to have every call fail so."""

    def __init__(self, tls=None):
        self.calls = []
        self.outage = None
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                path = urlsplit(self.path).path
                service.calls.append(path)
                if service.outage == "hang up":
                    return
                status, reply = service.outage or service.answer(path, body, self.headers)
                content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_response(status)
                self.send_header("Location", f"{service.url}/moved")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def new_key(algorithm="ES256"):
    if algorithm == "ES256":
        return ec.generate_private_key(ec.SECP256R1())
    if algorithm == "EdDSA":
        return ed25519.Ed25519PrivateKey.generate()
    return rsa.generate_private_key(65537, 2048)


class Issuer(JsonService):
    """Signs tokens, and serves the public halves of `keys` as a JWKS."""

    NAME = "https://login.example"

    def __init__(self, tls=None):
        super().__init__(tls)
        self.keys = {}
        self.add_key("first")

    def add_key(self, key_id, algorithm="ES256"):
        self.keys[key_id] = algorithm, new_key(algorithm)

    def settings(self, **more):
        jwks_url = f"{self.url}/jwks"
        return {"mode": "jwt", "jwks_url": jwks_url, "issuer": self.NAME, "audience": "desk"} | more

    def token(self, sub, roles=(), *, key_id="first", signer=None, **claims):
        """A claim given as None is left out."""
        usual = {"iss": self.NAME, "aud": "desk", "exp": time.time() + 600}
        claims = usual | {"sub": sub, "roles": roles} | claims
        algorithm, key = signer or self.keys[key_id]
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, key, algorithm, headers={"kid": key_id})

    def answer(self, path, body, headers):
        keys = [
            jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
            | {"kid": key_id}
            for key_id, (algorithm, key) in self.keys.items()
        ]
        return 200, {"keys": [{"kty": "of a later standard"}, *keys]}


class RegistryStandIn(JsonService):
    """The routes of Confluent's REST API that serializers use. It checks no compatibility."""

    def __init__(self, authorization=None, tls=None):
        super().__init__(tls)
        self.authorization = authorization
        self.schemas = []
        self.subjects = {}

    def add(self, schema, subject="other-value", **more):
        text = schema if isinstance(schema, str) else json.dumps(schema)
        entry = self._known(text)
        if entry is None:
            entry = {"id": len(self.schemas) + 1, "guid": str(uuid.uuid4()), "schema": text} | more
            self.schemas.append(entry)
        if entry not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(entry)
        return entry

    def _known(self, text):
        return next((s for s in self.schemas if json.loads(s["schema"]) == json.loads(text)), None)

    def answer(self, path, body, headers):
        if headers.get("Authorization") != self.authorization:
            return 401, {"error_code": 401, "message": "Unauthorized"}
        missing = 404, {"error_code": 40403, "message": "Schema not found"}
        match [unquote(part) for part in path.split("/")[1:]]:
            case ["schemas", "types"]:
                return 200, ["JSON", "PROTOBUF", "AVRO"]
            case ["schemas", "ids", number] if int(number) < 2**31:
                return next(((200, s) for s in self.schemas if s["id"] == int(number)), missing)
            case ["schemas", "guids", guid]:
                return next(((200, s) for s in self.schemas if s["guid"] == guid), missing)
            case ["subjects", subject, "versions"]:
                return 200, self.add(json.loads(body)["schema"], subject)
            case ["subjects", subject, *_] if subject not in self.subjects:
                return 404, {"error_code": 40401, "message": "Subject not found"}
            case ["subjects", subject, "versions", version]:
                return 200, self.subjects[subject][int(version) - 1]
            case ["subjects", subject]:
                entry = self._known(json.loads(body)["schema"])
                if entry not in self.subjects[subject]:
                    return missing
                version = self.subjects[subject].index(entry) + 1
                return 200, entry | {"subject": subject, "version": version}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
