"""Apache Kafka as a company runs it: TLS, a login for each role, and an authorizer."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from confluent_kafka import admin
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.support.broker import quick_broker
from tests.support.services import new_key
from tidegate._support.processes import LOOPBACK, free_port

ROOT = "root"
_SECURITY = "org.apache.kafka.common.security"


class Authority:
    """A certificate authority whose files lie in `directory`."""

    def __init__(self, directory, name="ca"):
        self.directory = directory
        self._key, self._name = new_key(), _named(name)
        self.ca_file = directory / f"{name}.pem"
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        extensions = [x509.BasicConstraints(ca=True, path_length=0), usage]
        self.ca_file.write_bytes(self._sign(self._name, self._key, extensions))

    def issue(self, name):
        """The paths of a certificate for `name` on loopback, and of its key."""
        key = new_key()
        certificate_file, key_file = (self.directory / f"{name}.{end}" for end in ("pem", "key"))
        address = x509.SubjectAlternativeName([x509.IPAddress(ip_address(LOOPBACK))])
        certificate_file.write_bytes(self._sign(_named(name), key, [address]))
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        key_file.write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
        return certificate_file, key_file

    def server_context(self, *, mutual=False):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca_file)
        context.load_cert_chain(*self.issue("service"))
        context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
        return context

    def _sign(self, subject, key, extensions):
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension in extensions:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        # Python 3.13 refuses a chain without these.
        for identifier in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(identifier, False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _named(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


class SecuredKafka:
    """`sasl_address` takes SCRAM, PLAIN and OAUTHBEARER over TLS; `mutual_address`, certificates.

    `root` is a super user. Each of `users` starts with no rights.
    """

    def __init__(self, directory, users):
        self.directory = directory
        self.authority = Authority(directory)
        ports = set()
        while len(ports) < 4:
            ports.add(free_port())
        names = ("CLIENT", "MUTUAL", "INTERNAL", "CONTROLLER")
        at = {name: f"{LOOPBACK}:{port}" for name, port in zip(names, ports, strict=True)}
        self.sasl_address, self.mutual_address = at["CLIENT"], at["MUTUAL"]
        listeners = [f"{name}://{address}" for name, address in at.items()]
        keystore = directory / "keystore.pem"
        keystore.write_text("".join(path.read_text() for path in self.authority.issue("broker")))
        logins = {
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "plain": f'plain.PlainLoginModule required user_{ROOT}="{ROOT}-secret"',
            # Kafka's built-in validator, which takes unsigned tokens.
            "oauthbearer": (
                'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="kafka"'
            ),
        }
        properties = {
            "listeners": ",".join(listeners),
            "advertised.listeners": ",".join(listeners[:3]),
            "controller.quorum.voters": f"1@{at['CONTROLLER']}",
            "listener.security.protocol.map": (
                "CLIENT:SASL_SSL,MUTUAL:SSL,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(keystore),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.authority.ca_file),
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{ROOT};User:CN={ROOT}",
        } | {
            f"listener.name.client.{mechanism}.sasl.jaas.config": f"{_SECURITY}.{module};"
            for mechanism, module in logins.items()
        }
        accounts = [("SCRAM-SHA-256", ROOT), *(("SCRAM-SHA-512", user) for user in (ROOT, *users))]
        self.broker = quick_broker(
            directory / "broker",
            int(self.sasl_address.rpartition(":")[2]),
            properties=properties,
            format_arguments=[
                f"--add-scram={mechanism}=[name={user},password={user}-secret]"
                for mechanism, user in accounts
            ],
        )

    def __enter__(self):
        self.broker.start()
        return self

    def __exit__(self, *_):
        self.broker.kill()

    def sasl(self, user, mechanism="SCRAM-SHA-512"):
        path = self.directory / f"{user}.password"
        if not path.exists():
            path.write_text(f"{user}-secret\n")
        return {"mechanism": mechanism, "username": user, "password": {"file": str(path)}}

    def login(self, user, mechanism="SCRAM-SHA-512"):
        """The `kafka` settings of a user."""
        return {"tls": {"ca_file": str(self.authority.ca_file)}, "sasl": self.sasl(user, mechanism)}


def bindings(rows):
    """The ACLs that the rows of `topics acls --json` stand for."""
    operations = {each.name.replace("_", ""): each for each in admin.AclOperation}
    return [
        admin.AclBinding(
            admin.ResourceType[row["resource_type"].upper().replace("-", "_")],
            row["name"],
            admin.ResourcePatternType[row["pattern"].upper()],
            row["principal"],
            "*",
            operations[operation.upper()],
            admin.AclPermissionType.ALLOW,
        )
        for row in rows
        for operation in row["operations"]
    ]
